"""How many more copies of this pod, workload or gang?"""
