"""Between files and lazy images, clicks and manifests."""

import os

# Import paths that scripts of earlier releases use.
__path__.append(os.path.join(os.path.dirname(__path__[0]), "_released", "io"))  # noqa: PTH118, PTH120
