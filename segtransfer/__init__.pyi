from . import examples as examples
from . import rivals as rivals
from ._errors import Cancelled as Cancelled
from ._errors import InputError as InputError
from .editing.replay import edit as edit
from .io.annotations.clicks import Clicks as Clicks
from .io.annotations.clicks import read_clicks as read_clicks
from .io.annotations.windows import Windows as Windows
from .io.images.image import Image as Image
from .io.images.opening import open_image as open_image
from .jobs.record import Estimate as Estimate
from .jobs.record import Summary as Summary
from .measuring.measure import measure as measure
from .measuring.results import Measurements as Measurements
from .model.model import Model as Model
from .model.model import load_model as load_model
from .model.training import train as train
from .quality.evaluate import evaluate as evaluate
from .studies.audit import audit as audit
from .studies.batch import run_batch as run_batch
from .studies.comparing.compare import Comparison as Comparison
from .studies.comparing.compare import compare as compare
from .studies.image_list import list_inputs as list_inputs
from .studies.results import Outcome as Outcome
from .svm.marginal import MarginalSVC as MarginalSVC
from .svm.shared import SharedSVC as SharedSVC

__version__: str
