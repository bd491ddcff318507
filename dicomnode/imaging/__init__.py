"""Files to instances, frames, stacks and volumes."""
