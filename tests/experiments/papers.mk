# The papers' experiments, which docs/experiments.md describes. The Makefile includes this file.
PEER := $(BIN)/python -m tests.benchmarks.peers
FIGURE := $(BIN)/python -m tests.experiments.figures

.PHONY: hanbury bsds nyu saliency FORCE

# Write the checksums of a dataset directory, the settings $(4) and this file. The target changes only with these,
# and all results depend on it. --sync then recomputes only what differs.
define write_checksums
@test -n "$($(1))" || { echo "$(1) is not set; run make $(2) $(1)=path" >&2; exit 2; }
@mkdir -p $(@D)
@find -L $(3) tests/experiments/papers.mk -type f -exec cksum {} + > $@.new
@echo '$(4)' >> $@.new
@sort -o $@.new $@.new; cmp -s $@.new $@ && rm $@.new || mv $@.new $@
endef

# Hanbury 2008: superpixels, clustering at nine cutoffs, and boundary scores, on train and val.
HANBURY_OUTPUT := $(RESULTS)/hanbury
HANBURY_IMAGES = "$(BSDS)/images/train" "$(BSDS)/images/val"
HANBURY_EVALUATE_OPTIONS = --metrics boundary --truth "$(BSDS)/groundTruth" -o $(@D) --sync
HANBURY_CONFIGURATIONS := v250-f3 v500-f3 v1000-f3 v500-f0 meanshift felzenszwalb qem learned
CUTOFFS := 4.6 9.2 13.8 18.4 23 27.6 32.2 36.8 41.4
CLUSTER = $(QEMSP) cluster $(HANBURY_IMAGES) --cutoff $(shell echo $(CUTOFFS) | tr ' ' ,) -o $(@D) --sync
v250-f3 := watershed -k 250
v500-f3 := watershed -k 500
v1000-f3 := watershed -k 1000
v500-f0 := watershed -k 500 --prefilter 0
learned := qem --preset learned -k 250

hanbury: $(HANBURY_OUTPUT)/table.md
	@cat $<

$(HANBURY_OUTPUT)/data: FORCE | $(VENV)/.dev
	$(call write_checksums,BSDS,hanbury,$(HANBURY_IMAGES) "$(BSDS)/groundTruth",$(CUTOFFS))

$(HANBURY_OUTPUT)/qem/clusters/_SUCCESS: $(HANBURY_OUTPUT)/data
	$(CLUSTER)

$(HANBURY_OUTPUT)/%/superpixels/_SUCCESS: $(HANBURY_OUTPUT)/data
	$(QEMSP) segment $(HANBURY_IMAGES) --method $(or $($*),$*) -o $(@D) --sync

$(HANBURY_OUTPUT)/%/clusters/_SUCCESS: $(HANBURY_OUTPUT)/%/superpixels/_SUCCESS
	$(CLUSTER) --labels $(<D)

$(HANBURY_OUTPUT)/%/all/_SUCCESS: $(HANBURY_OUTPUT)/%/clusters/_SUCCESS
	$(QEMSP) evaluate $(HANBURY_OUTPUT)/$*/clusters $(HANBURY_EVALUATE_OPTIONS)

$(HANBURY_OUTPUT)/%/val/_SUCCESS: $(HANBURY_OUTPUT)/%/clusters/_SUCCESS
	$(QEMSP) evaluate $(CUTOFFS:%=$(HANBURY_OUTPUT)/$*/clusters/d%/labels/val) $(HANBURY_EVALUATE_OPTIONS)

$(HANBURY_OUTPUT)/table.md: $(HANBURY_CONFIGURATIONS:%=$(HANBURY_OUTPUT)/%/all/_SUCCESS) $(HANBURY_CONFIGURATIONS:%=$(HANBURY_OUTPUT)/%/val/_SUCCESS)
	$(FIGURE) hanbury $(HANBURY_OUTPUT) $(HANBURY_CONFIGURATIONS) --image "$(IMAGE)"

# Dong et al. 2019. Commands run in the experiment's directory, so that plot legends get short run names.
PRESETS := fast best learned paper
PEERS := fast-slic slic lsc seeds
COUNTS := 200,300,400,500,600,800,1000
PASSES := 0 1 2 5 10 20 100
run_qemsp_in = cd $(1) && "$(abspath $(QEMSP))"
absolute_path = "$$(cd "$(CURDIR)" && cd "$(1)" && pwd)"

SPLIT ?= val
BSDS_OUTPUT := $(RESULTS)/bsds-$(SPLIT)
BSDS_IMAGES = $(call absolute_path,$(BSDS)/images/$(SPLIT))
BSDS_TRUTH = $(call absolute_path,$(BSDS)/groundTruth/$(SPLIT))

bsds: $(BSDS_OUTPUT)/fig7-scale.png

$(BSDS_OUTPUT)/data: FORCE | $(VENV)/.bench
	$(call write_checksums,BSDS,bsds,$(BSDS_IMAGES) $(BSDS_TRUTH),$(COUNTS) $(PRESETS) $(PEERS) $(PASSES))

$(PRESETS:%=$(BSDS_OUTPUT)/%/_SUCCESS): $(BSDS_OUTPUT)/%/_SUCCESS: $(BSDS_OUTPUT)/data
	$(QEMSP) segment $(BSDS_IMAGES) --preset $* -k $(COUNTS) -o $(@D) --sync

$(PEERS:%=$(BSDS_OUTPUT)/%.done): $(BSDS_OUTPUT)/%.done: $(BSDS_OUTPUT)/data
	$(PEER) $* $(BSDS_IMAGES) -k $(COUNTS) -o $(BSDS_OUTPUT)/$*
	touch $@

$(BSDS_OUTPUT)/passes/%/_SUCCESS: $(BSDS_OUTPUT)/data
	$(QEMSP) segment $(BSDS_IMAGES) --preset paper --iterations $* -o $(@D) --sync

$(BSDS_OUTPUT)/fig6/_SUCCESS: $(PRESETS:%=$(BSDS_OUTPUT)/%/_SUCCESS) $(PEERS:%=$(BSDS_OUTPUT)/%.done)
	$(call run_qemsp_in,$(BSDS_OUTPUT)) evaluate $(PRESETS) $(PEERS) --truth $(BSDS_TRUTH) -o fig6 --sync

$(BSDS_OUTPUT)/fig3/passes.png: $(PASSES:%=$(BSDS_OUTPUT)/passes/%/_SUCCESS)
	$(call run_qemsp_in,$(BSDS_OUTPUT)) render passes/0 passes/1 passes/5 passes/100 --truth $(BSDS_TRUTH) -o fig3/sheets --sync
	$(call run_qemsp_in,$(BSDS_OUTPUT)) evaluate $(PASSES:%=passes/%) --truth $(BSDS_TRUTH) -o fig3 --sync
	$(FIGURE) passes $(@D)/summary.csv $@

$(BSDS_OUTPUT)/fig4/_SUCCESS: $(BSDS_OUTPUT)/slic.done
	$(call run_qemsp_in,$(BSDS_OUTPUT)) segment $(BSDS_IMAGES) --preset paper --init slic/k500 -o slic-refined --sync
	$(call run_qemsp_in,$(BSDS_OUTPUT)) render slic/k500 slic-refined --truth $(BSDS_TRUTH) -o fig4/sheets --sync
	$(call run_qemsp_in,$(BSDS_OUTPUT)) evaluate slic/k500 slic-refined --truth $(BSDS_TRUTH) -o fig4 --sync

$(BSDS_OUTPUT)/fig5.done: $(BSDS_OUTPUT)/data
	$(FIGURE) sheets $(BSDS_IMAGES) $(BSDS_TRUTH) $(BSDS_OUTPUT)/fig5
	touch $@

# Depends on all other figures, so that nothing else runs during the timing.
$(BSDS_OUTPUT)/fig7-scale.png: $(BSDS_OUTPUT)/fig6/_SUCCESS $(BSDS_OUTPUT)/fig3/passes.png $(BSDS_OUTPUT)/fig4/_SUCCESS $(BSDS_OUTPUT)/fig5.done
	$(FIGURE) times $(BSDS_IMAGES) $(BSDS_OUTPUT)

NYU_OUTPUT := $(RESULTS)/nyu
NYU_DATA = $(call absolute_path,$(NYU))
NYU_PRESETS := fast fast-depth paper paper-depth
NYU_PEERS := slic slic-depth
NYU_RUNS := $(NYU_PRESETS) $(NYU_PEERS)
NYU_TRUTH = --truth $(NYU_DATA)/labels --ignore-truth 0

nyu: $(NYU_OUTPUT)/fig12/_SUCCESS

$(NYU_OUTPUT)/data: FORCE | $(VENV)/.dev
	$(call write_checksums,NYU,nyu,$(NYU_DATA)/images $(NYU_DATA)/depth $(NYU_DATA)/labels,$(COUNTS))

$(NYU_PEERS:%=$(NYU_OUTPUT)/%.done): $(NYU_OUTPUT)/%.done: $(NYU_OUTPUT)/data
	$(PEER) $* $(NYU_DATA)/images --depth $(NYU_DATA)/depth -k $(COUNTS) -o $(NYU_OUTPUT)/$*
	touch $@

$(NYU_OUTPUT)/%/_SUCCESS: $(NYU_OUTPUT)/data
	$(QEMSP) segment $(NYU_DATA)/images --preset $(*:-depth=) $(if $(filter %-depth,$*),--depth $(NYU_DATA)/depth) \
		-k $(COUNTS) -o $(@D) --sync

$(NYU_OUTPUT)/fig12/_SUCCESS: $(NYU_PRESETS:%=$(NYU_OUTPUT)/%/_SUCCESS) $(NYU_PEERS:%=$(NYU_OUTPUT)/%.done)
	$(call run_qemsp_in,$(NYU_OUTPUT)) render $(NYU_RUNS:%=%/k500) $(NYU_TRUTH) -o fig13 --sync
	$(call run_qemsp_in,$(NYU_OUTPUT)) evaluate $(NYU_RUNS) $(NYU_TRUTH) -o fig12 --sync

SALIENCY_OUTPUT := $(RESULTS)/saliency-$(lastword $(subst /, ,$(SALIENCY)))
SALIENCY_DATA = $(call absolute_path,$(SALIENCY))
SALIENCY_RUNS := qemsp paper slic-compact fast-slic

saliency: $(SALIENCY_OUTPUT)/fig15/_SUCCESS

$(SALIENCY_OUTPUT)/data: FORCE | $(VENV)/.bench
	$(call write_checksums,SALIENCY,saliency,$(SALIENCY_DATA)/images $(SALIENCY_DATA)/masks)

$(SALIENCY_OUTPUT)/qemsp/_SUCCESS: $(SALIENCY_OUTPUT)/data
	$(QEMSP) saliency $(SALIENCY_DATA)/images -o $(@D) --sync

$(SALIENCY_OUTPUT)/%/_SUCCESS: $(SALIENCY_OUTPUT)/data
	$(if $(filter paper,$*),$(QEMSP) segment --sync --preset,$(PEER)) $* $(SALIENCY_DATA)/images -k 200 -o $(SALIENCY_OUTPUT)/superpixels/$*
	$(QEMSP) saliency $(SALIENCY_DATA)/images --labels $(SALIENCY_OUTPUT)/superpixels/$* -o $(@D) --sync

$(SALIENCY_OUTPUT)/fig15/_SUCCESS: $(SALIENCY_RUNS:%=$(SALIENCY_OUTPUT)/%/_SUCCESS)
	$(FIGURE) saliency $(SALIENCY_DATA) $(SALIENCY_OUTPUT) $(SALIENCY_RUNS)
	$(call run_qemsp_in,$(SALIENCY_OUTPUT)) evaluate $(SALIENCY_RUNS) --metrics saliency --truth $(SALIENCY_DATA)/masks -o fig15 --sync
