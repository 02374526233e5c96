"""The findings. Each module explains one account of the host, and the manual lists each code."""
