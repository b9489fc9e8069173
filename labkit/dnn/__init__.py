"""Deep-learning primitives in the manner of MKL-DNN, on labkit's register tile and thread team."""

from labkit.dnn.conv.operations import Convolution, Deconvolution, InnerProduct
from labkit.dnn.core.attr import Attr, PostEltwise, PostSum
from labkit.dnn.core.desc import MemoryDesc
from labkit.dnn.core.engine import Engine
from labkit.dnn.core.memory import Memory
from labkit.dnn.core.operation import Unsupported
from labkit.dnn.core.plan import PrimitiveDesc
from labkit.dnn.core.primitive import Primitive, primitive_at
from labkit.dnn.core.stream import Stream
from labkit.dnn.core.verbose import set_verbose, verbose_log
from labkit.dnn.data.joining import Concat, Sum
from labkit.dnn.data.reorder import Reorder
from labkit.dnn.data.shuffle import Shuffle
from labkit.dnn.layers.batch_norm import BatchNorm
from labkit.dnn.layers.eltwise import Eltwise
from labkit.dnn.layers.lrn import LRN
from labkit.dnn.layers.pooling import Pooling
from labkit.dnn.layers.softmax import Softmax
from labkit.dnn.network.network import load_onnx
from labkit.dnn.rnn.operation import RNN
from labkit.dnn.wiring import connect
