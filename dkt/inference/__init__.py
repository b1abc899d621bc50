"""From a summary to a p-value: the order check, resampling, and combining kernels."""
