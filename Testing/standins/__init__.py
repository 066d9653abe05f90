"""What the 3D Slicer application adds to the MRML library, for tests. MRML itself is real: the slicer-core wheel.

`install()` provides `qt`, `ctk`, `slicer.app`, `slicer.modules`, `slicer.mrmlScene` and the scripted-module base
classes. They are stricter than Slicer: a name outside api.json does not exist, and what PythonQt would only print,
such as an exception in a slot, is kept in `binding.failures` for a fixture to check.
"""

import os
from functools import cache


@cache
def install():
    """Set the stand-ins up, once, and return the `Application`."""
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    from standins import namespaces

    return namespaces.install()
