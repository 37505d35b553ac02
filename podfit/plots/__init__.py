"""Pictures of answers. The registry says which each question has, and matplotlib is imported only to draw one."""
