from transcripts import follow


def test_the_commands_print_what_the_guide_shows(slurm, box):
    box.env |= slurm.env
    follow(box, "docs/guides/slurm.md", files_from=["docs/guides/pytorch.md", "docs/guides/slurm.md"])
