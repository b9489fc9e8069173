"""The common primitives as single calls on NumPy arrays, in the manner of `torch.nn.functional`."""

from labkit.dnn.functional.activations import elu, relu, softmax, softplus
from labkit.dnn.functional.calls import set_num_threads
from labkit.dnn.functional.channels import batch_norm, channel_shuffle, local_response_norm
from labkit.dnn.functional.pooling import avg_pool2d, avg_pool3d, max_pool2d, max_pool3d
from labkit.dnn.functional.recurrent import gru, lstm, rnn
from labkit.dnn.functional.weighted import (
    conv1d,
    conv2d,
    conv2d_backward,
    conv3d,
    conv_transpose2d,
    conv_transpose3d,
    linear,
)
