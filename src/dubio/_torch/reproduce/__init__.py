"""The protocol of Kornaev et al. on CIFAR-10, and its tables and figures."""
