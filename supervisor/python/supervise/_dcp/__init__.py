"""The bridge to torch.distributed.checkpoint (DCP). entries.py gives our values the names that DCP knows them by."""
