#!/usr/bin/env bash
# fuzz.sh [SECONDS] [READER]...
# Fuzzes each reader under ASan and UBSan, by default all of them for 600 seconds.
# Logs, inputs and findings go to build/fuzz.
source "$(dirname "$0")/common.sh"

declare -A extensions=([arrays]='np[yz]' [onnx]=onnx [pipeline]=yaml [qm]=qm
  [pictures]='(bmp|jpg|p[gp]m|png|tiff|webp)' [sound]='(flac|wav)' [statistics]=none [tables]=csv
  [text]=qmir [tflite]=tflite [tosa]=tosa)
seconds=${1:-600}
readers=("${@:2}")
((${#readers[@]} > 0)) || readers=("${!extensions[@]}")

# The seeds are the repository's small files, and those that its tests write.
if [[ ! -d build/fuzz/written ]]; then
  mkdir -p build/fuzz
  PYTEST_ADDOPTS=--basetemp=build/fuzz/written scripts/test.sh
fi
build_preset sanitize "${readers[@]/#/fuzz_}"
for reader in "${readers[@]}"; do
  mkdir -p "build/fuzz/$reader/"{inputs,findings}
  while IFS= read -r -d '' seed; do
    cp "$seed" "build/fuzz/$reader/inputs/$(sha1sum <"$seed" | cut -c1-40)"
  done < <(find build/fuzz/written examples pipelines plugins tests -type f -size -16k \
    -regextype egrep \( -regex ".*\.${extensions[$reader]}" -o -path "*/findings/$reader/*" \) -print0)
done

fuzz() {
  local folder=build/fuzz/$2
  if "build/sanitize/bin/fuzz_$2" "$folder/inputs" -max_total_time="$1" -max_len=16384 \
    -timeout=20 -entropic_scale_per_exec_time=1 \
    -artifact_prefix="$folder/findings/" 2>"$folder/log"; then
    echo "$2: $(tail -n 1 "$folder/log")"
  else
    echo "$2: failed; see $folder/log"
    return 1
  fi
}
export -f fuzz
printf '%s\n' "${readers[@]}" | xargs -P "$(nproc)" -I{} bash -c "fuzz $seconds {}"
