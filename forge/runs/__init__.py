"""What a run leaves behind and shows: its folder, checkpoints, metrics and dashboard."""

__all__: list[str] = []
