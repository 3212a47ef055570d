#!/usr/bin/env bash
# SynergyNet's ablation: synergy_study.sh DUTS-TR NLPR ECSSD WORKDIR [GRID_OPTION]..., where NLPR has train/ and test/.
set -euo pipefail
duts=$1 nlpr=$2 ecssd=$3 workdir=$4
shift 4
sod-jax grid B=synergy_b B+M=synergy_bm B+M+A=synergy_bma full=synergy --seeds 0,1 \
  --rgb "$duts::split=train[200:]" --val "$duts::split=train[:200]" --rgbd "$nlpr/train" \
  --test "$nlpr/test" --test "$ecssd" --workdir "$workdir" --against B+M \
  --config.model.backbone=timm/mobilenetv3_small_100.lamb_in1k --config.model.decoder_width=0.25 \
  --config.size=64 --config.epochs=3 --config.optimizer.learning_rate=1e-3 \
  --config.optimizer.backbone_rate_factor=0.1 --config.optimizer.warmup_steps=100 \
  --config.discriminator_optimizer.learning_rate=5e-4 --config.validate_every=389 "$@"
