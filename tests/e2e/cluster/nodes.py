"""One supervisor on each machine of a Network."""

from harness import SUPERVISE


class Nodes:
    def __init__(self, box, network):
        self.box = box
        self.network = network

    def run_on(self, machine, *command, **popen):
        return self.box.start(*self.network.machines[machine].enter, *command, **popen)

    def start(self, node, *arguments, nodes=2, numbered=True, **popen):
        place = ["--nnodes", nodes, "--master-addr", self.network.master, *(["--node-rank", node] * numbered)]
        return self.run_on(node, SUPERVISE, "--run-dir", "run", *place, *arguments, **popen)

    def start_all(self, *arguments, nodes=2, **options):
        return [self.start(node, *arguments, nodes=nodes, **options) for node in range(nodes)]

    def finish(self, *arguments, code=0, **options):
        return all_end(self.start_all(*arguments, **options), code)


def all_end(jobs, code=0):
    return [job.ends(code) for job in jobs]
