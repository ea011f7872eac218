# The writer process, which moves snapshots from slots to the disk. writer.h explains how it works.
supervise_folder(writer
  USES run_dir)
