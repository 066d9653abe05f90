"""The starter model's card. Its figures and scope are measured, and added when it is published."""

from epcdiff.model.card import ModelCard

STARTER_CARD = ModelCard(
    name="Starter model",
    data=(
        "No real CBCT. About 10000 CBCTs were simulated, each by another random scanner, from 78 head-and-neck "
        "planning CTs, a head, a thorax, a pelvis, a skull phantom and procedural plastic phantoms. Six more "
        "head-and-neck patients were held out to validate."
    ),
    credits=(
        "OpenKBP (Babier et al., Med Phys 48:5549, 2021; MIT), which derives from TCIA collections, some of which were "
        "later restricted. TCIA Pelvic-Reference-Data (CC BY 3.0). neurolabusc/dcm_qa_ct (BSD-2-Clause). "
        "nroduit/demo-archive (CC BY 4.0)."
    ),
    training=(
        "The fast preset with the equivariance loss on. `make starter` is the recipe. These weights had 16.5 minutes "
        "of it on an H100, without crescents, dense cushions or the check against physics, and then about two hours "
        "on a CPU core with those, a network at a time. So it gives a similar model, not this one."
    ),
    limits=(
        "For research; not a medical device. It has never been measured on a real head-and-neck CBCT, and figures on "
        "simulated CBCT do not carry over to real scans. It reads cushions too low, and dense bone too without "
        "scatter correction. It keeps faint contrast, streaks included, so soft tissue can be mottled: do not use the "
        "sCT to find or outline lesions. It does not restore what the field of view cut off, and was not trained on "
        "motion or on large metal implants. Fine-tune it on your own scanner's pairs before relying on its values."
    ),
)
