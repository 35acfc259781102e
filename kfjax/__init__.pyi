from .data.dataset import Data as Data
from .data.reader import read as read
from .errors import DataError as DataError
