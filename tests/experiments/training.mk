# The network of the `learned` preset, which docs/learned.md describes. The Makefile includes this file.
WEIGHTS ?= qemsp_cli/methods/network/weights.onnx

.PHONY: train

train: $(VENV)/.train
	@test -n "$(BSDS)" || { echo "BSDS is not set; run make train BSDS=path" >&2; exit 2; }
	$(BIN)/python -m tests.experiments.training "$(BSDS)" "$(WEIGHTS)"

# The versions that trained the released weights. Others round differently, and so give different weights.
$(VENV)/.train: $(VENV)/.base
	$(PIP) --group train torch==2.13.0 onnx==1.24.0 onnxscript==0.7.2
	touch $@
