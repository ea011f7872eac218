#!/bin/bash
set -e
export TOKENIZERS_PARALLELISM=false
trl sft --config conf/sft.yaml 2>&1 | tee sft.log
echo "training is over"
