"""What a run leaves behind: ParaView files, the summary and the report."""
