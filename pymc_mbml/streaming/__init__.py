"""Earlier beliefs as priors: batches that arrive in turn, and shards that run side by side."""
