#!/usr/bin/env bash
# Pretrains a tiny BERT on the bundled text, fine-tunes it for NER with a CRF and tags new sentences.
# No model is downloaded. Usage: bash scripts/quickstart.sh [en|zh]
language=${1:-en}
[[ $language == en || $language == zh ]] || { echo "error: the language is en or zh" >&2; exit 2; }
source "$(dirname "$0")/environment.sh"
install .

out=output/quickstart-$language
python run_pretrain.py --bert_network tiny --vocab_file_path "src/data/samples/vocab_$language.txt" \
  --output_dir "$out/pretrain"
python run_ner.py --use_crf --model "$out/pretrain/model" --output_dir "$out/ner"

python -X utf8 - "$out/ner/predictions.jsonl" <<'PYTHON'
import json, sys

for row in map(json.loads, open(sys.argv[1])):
    print(f"\n{row['text']}")
    for entity in row["entities"]:
        print(f"    {entity['label']}  {entity['text']}")
PYTHON
