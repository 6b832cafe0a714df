"""`make chaos`: a deployment under load and faults, and a checker of what came of it."""
