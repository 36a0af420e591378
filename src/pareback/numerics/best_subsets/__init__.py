"""The best least-squares subsets: by one `table` if there are few, or by a `kernel` over a `tree`."""
