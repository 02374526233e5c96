"""The cards of a whole cloud as one pool: making room, and following demand."""
