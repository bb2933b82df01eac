"""The half of `wootz.compile` that imports torch.

`tracing` has PyTorch export a module, and `advice` explains the usual mistakes in that. `saving`
writes the result as a `.pt2` file, and `sharing` refuses state that such files would split in two.
"""
