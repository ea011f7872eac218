# Two nodes as one pool, for Kubernetes 1.31 or later. Set the image, the command, the resources and the volume claim,
# then run `kubectl apply -f job.yaml`. docs/clusters.md has the details.

# Gives each pod a name in DNS: train-0.train, train-1.train.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  # Both are the same as --nnodes.
  completions: 2
  parallelism: 2
  backoffLimit: 8
  podFailurePolicy:
    rules:
      # Evicted or preempted, even if it was killed before it had saved.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
            status: "True"
      # Stopped, perhaps because another node was lost.
      - action: Ignore
        onExitCodes:
          containerName: train
          operator: In
          values: [75]
      # The whole container was killed, for its memory or by a reboot. The next pod resumes and adapts.
      - action: Count
        onExitCodes:
          containerName: train
          operator: In
          values: [137, 255]
      # supervise gave up, or could not start. Another pod would do no better.
      - action: FailJob
        onExitCodes:
          containerName: train
          operator: NotIn
          values: [75, 137, 255]
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # --stop-timeout, and time for the last checkpoint to reach the disk.
      terminationGracePeriodSeconds: 120
      containers:
        - name: train
          image: registry.example.com/trainer:1
          # With no shell around it, so that SIGTERM reaches it.
          command:
            - supervise
            - --nnodes=2
            - --nproc-per-node=gpu
            - --master-addr=train-0.train
            - --rdzv-id=$(JOB_UID)
            - --run-dir=/runs/train
            # Kubernetes may wait up to 6 minutes before it replaces a pod.
            - --join-timeout=15m
            - --stop-timeout=60s
            - --
          args: [python, train.py]
          env:
            - name: JOB_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
          resources:
            limits:
              memory: 256Gi
              nvidia.com/gpu: 8
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: runs
              mountPath: /runs
            - name: shm
              mountPath: /dev/shm
      volumes:
        # It must be ReadWriteMany.
        - name: runs
          persistentVolumeClaim:
            claimName: runs
        # Loader workers and NCCL need more than the default 64 MB.
        - name: shm
          emptyDir:
            medium: Memory
