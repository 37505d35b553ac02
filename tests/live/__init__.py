"""podfit's answers, carried out on a real control plane. docs/live.md describes the method.

| Module | Job |
|---|---|
| `cluster`, `components`, `stand_ins`, `view` | A working cluster, and how to tell that it has come to rest |
| `manifests`, `releases`, `moves` | Seeded random input |
| `actions` | What a user or a failure does to the cluster |
| `scripts` | An exported script run with kubectl, a stand-in for its user, and the judges of what it did |
| `judging` | What came of it, by code that shares nothing with podfit |
| `experiments` | Ask podfit, act and judge. It alone imports podfit |
"""
