"""The findings and the capacity of a whole cloud."""
