#!/usr/bin/env bash
# Trains one decoder on each backbone with one recipe, and scores them: backbone_runs.sh DUTS-TR ECSSD OUTPUT_DIRECTORY
set -euo pipefail
train=$1 test=$2 out=$3
declare -A backbones=(
  [resnet18]=timm/resnet18.a1_in1k
  [swin_t]=timm/swin_tiny_patch4_window7_224.ms_in1k
  [convnext_t]=timm/convnext_tiny.fb_in22k
  [hiera_t]=facebook/sam2.1-hiera-tiny
)
names=(resnet18 swin_t convnext_t hiera_t)
sod_jax=(sod-jax --import "$(dirname "$0")/fpn.py")
for name in "${names[@]}"; do
  "${sod_jax[@]}" train supervised --rgb "$train" --workdir "$out/$name" --config.network=fpn \
    --config.model.backbone="${backbones[$name]}" --config.size=128 --config.steps=200 --config.batch_size=8 \
    --config.optimizer.learning_rate=2e-3 --config.optimizer.backbone_rate_factor=0.05
done
"${sod_jax[@]}" evaluate --model "${names[@]/#/$out/}" --data "$test" --cost --against resnet18 --out "$out/report"
