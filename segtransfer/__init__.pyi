from . import examples as examples
from . import rivals as rivals
from ._errors import Cancelled as Cancelled
from ._errors import InputError as InputError
from .auditing.audit import audit as audit
from .batch.inputs import list_inputs as list_inputs
from .batch.report import Outcome as Outcome
from .batch.run import run_batch as run_batch
from .editing.edit import edit as edit
from .evaluation.evaluating import evaluate as evaluate
from .io.annotations.clicks import Clicks as Clicks
from .io.annotations.clicks import read_clicks as read_clicks
from .io.images.image import Image as Image
from .io.images.opening import open_image as open_image
from .jobs.record import Estimate as Estimate
from .jobs.record import Summary as Summary
from .learn.marginal import MarginalSVC as MarginalSVC
from .learn.shared import SharedSVC as SharedSVC
from .measuring.measure import measure as measure
from .model.model import Model as Model
from .model.model import load_model as load_model
from .model.training import train as train
from .objects.measurements import Measurements as Measurements

__version__: str
