# Bash completion for ringfeed(1). It can be sourced alone, without the bash-completion package.
# `make manual` rewrites the generated lists.

_ringfeed_commands() {
	# begin generated: commands
	echo 'info peek dump verify index pack cache bench tune serve top doctor'
	# end generated
}

_ringfeed_flags() {
	# begin generated: options
	local options='--batch-size --shuffle --seed --last-batch --shuffle-mode
			--shuffle-window --shuffle-block --rank --world-size --epoch --state
			--indices --weights --weigh-by --sample-weights --repeats --submit
			--format --split --fields --dtype --image --image-field --aspect-buckets
			--aspect-step --masks --boxes --box-format --box-labels --keypoints
			--flip-keypoints --audio --audio-field --video --video-field --pad
			--pad-multiple --buckets --max-tokens --max-seconds --packing --window
			--length-field --sample-seeds --plugin --plugin-args --survey
			--record-header --ragged-labels --files --label-field --root --classes
			--token-dtype --seq-len --stride --encoding --delimiter --quote --header
			--skip-rows --decimal --cache-dir --cache-size --jpeg-hints --index
			--workers --threads --prefetch --memory --max-held --engine
			--queue-depth --numa --seal --writable --on-error --max-errors
			--stall-timeout --bpf --trace --metrics'
	# end generated

	case $1 in
	# begin generated: flags
	info) echo '--json --verbose' "$options" ;;
	peek) echo '--output --force --verbose' "$options" ;;
	dump) echo '--epochs --connect --steps --load-state --save-state --verbose' "$options" ;;
	verify) echo '--verbose' "$options" ;;
	index) echo '--output --force --verbose' "$options" ;;
	pack) echo '--output --force --verbose' ;;
	cache) echo '--cache-dir --cache-size --verbose' ;;
	bench) echo '--seconds --step-time --json --connect --steps --load-state --save-state
			--verbose' "$options" ;;
	tune) echo '--seconds --steps --json --verbose' "$options" ;;
	serve) echo '--socket --group --consumers --lag --patience --max-delay --verbose' "$options" ;;
	top) echo '--interval --once --json --no-probes --verbose' ;;
	doctor) echo '--timeout --json --verbose' ;;
	# end generated
	esac
}

# What a command's flag takes: FILE, DIR, GROUP, ANY, or its choices. Nothing for a switch.
_ringfeed_value() {
	case $1:$2 in
	serve:--group) echo GROUP ;;
	# begin generated: values
	peek:-o | peek:--output) echo 'FILE' ;;
	dump:--epochs) echo 'ANY' ;;
	dump:--steps) echo 'ANY' ;;
	dump:--load-state) echo 'FILE' ;;
	dump:--save-state) echo 'FILE' ;;
	index:-o | index:--output) echo 'FILE' ;;
	pack:-o | pack:--output) echo 'FILE' ;;
	cache:--cache-dir) echo 'FILE' ;;
	cache:--cache-size) echo 'ANY' ;;
	bench:--seconds) echo 'ANY' ;;
	bench:--step-time) echo 'ANY' ;;
	bench:--steps) echo 'ANY' ;;
	bench:--load-state) echo 'FILE' ;;
	bench:--save-state) echo 'FILE' ;;
	tune:--seconds) echo 'ANY' ;;
	tune:--steps) echo 'ANY' ;;
	serve:--socket) echo 'FILE' ;;
	serve:--group) echo 'ANY' ;;
	serve:--consumers) echo 'ANY' ;;
	serve:--lag) echo 'ANY' ;;
	serve:--patience) echo 'ANY' ;;
	serve:--max-delay) echo 'ANY' ;;
	top:--interval) echo 'ANY' ;;
	doctor:--timeout) echo 'ANY' ;;
	*:--format) echo 'arrow coco csv folder idx jsonl lines list mds megatron npy parquet
			recordio tar tfrecord tokens yolo' ;;
	*:--batch-size) echo 'ANY' ;;
	*:--seed) echo 'ANY' ;;
	*:--last-batch) echo 'keep discard rollover pad' ;;
	*:--shuffle-mode) echo 'auto global chunked' ;;
	*:--shuffle-window) echo 'ANY' ;;
	*:--shuffle-block) echo 'ANY' ;;
	*:--rank) echo 'ANY' ;;
	*:--world-size) echo 'ANY' ;;
	*:--epoch) echo 'ANY' ;;
	*:--state) echo 'ANY' ;;
	*:--indices) echo 'FILE' ;;
	*:--weights) echo 'ANY' ;;
	*:--weigh-by) echo 'samples tokens' ;;
	*:--sample-weights) echo 'FILE' ;;
	*:--repeats) echo 'ANY' ;;
	*:--split) echo 'ANY' ;;
	*:--fields) echo 'ANY' ;;
	*:--dtype) echo 'ANY' ;;
	*:--image) echo 'ANY' ;;
	*:--image-field) echo 'ANY' ;;
	*:--aspect-buckets) echo 'ANY' ;;
	*:--aspect-step) echo 'ANY' ;;
	*:--masks) echo 'ANY' ;;
	*:--boxes) echo 'ANY' ;;
	*:--box-format) echo 'auto xyxy xywh cxcywh relative_xyxy relative_xywh relative_cxcywh' ;;
	*:--box-labels) echo 'ANY' ;;
	*:--keypoints) echo 'ANY' ;;
	*:--flip-keypoints) echo 'ANY' ;;
	*:--audio) echo 'ANY' ;;
	*:--audio-field) echo 'ANY' ;;
	*:--video) echo 'ANY' ;;
	*:--video-field) echo 'ANY' ;;
	*:--pad) echo 'ANY' ;;
	*:--pad-multiple) echo 'ANY' ;;
	*:--buckets) echo 'ANY' ;;
	*:--max-tokens) echo 'ANY' ;;
	*:--max-seconds) echo 'ANY' ;;
	*:--window) echo 'ANY' ;;
	*:--length-field) echo 'ANY' ;;
	*:--plugin) echo 'FILE' ;;
	*:--plugin-args) echo 'ANY' ;;
	*:--survey) echo 'auto all' ;;
	*:--record-header) echo 'auto image none insightface detection' ;;
	*:--files) echo 'ANY' ;;
	*:--label-field) echo 'ANY' ;;
	*:--root) echo 'DIR' ;;
	*:--classes) echo 'FILE' ;;
	*:--token-dtype) echo 'bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32
			auto' ;;
	*:--seq-len) echo 'ANY' ;;
	*:--stride) echo 'ANY' ;;
	*:--encoding) echo 'ANY' ;;
	*:--delimiter) echo 'ANY' ;;
	*:--quote) echo 'ANY' ;;
	*:--header) echo 'auto on off' ;;
	*:--skip-rows) echo 'ANY' ;;
	*:--decimal) echo 'point comma' ;;
	*:--cache-dir) echo 'DIR' ;;
	*:--cache-size) echo 'ANY' ;;
	*:--index) echo 'FILE' ;;
	*:--workers) echo 'ANY' ;;
	*:--threads) echo 'ANY' ;;
	*:--prefetch) echo 'ANY' ;;
	*:--memory) echo 'ANY' ;;
	*:--max-held) echo 'ANY' ;;
	*:--engine) echo 'auto uring direct pread mmap' ;;
	*:--queue-depth) echo 'ANY' ;;
	*:--seal) echo 'recycle strict' ;;
	*:--on-error) echo 'raise skip' ;;
	*:--max-errors) echo 'ANY' ;;
	*:--stall-timeout) echo 'ANY' ;;
	*:--bpf) echo 'auto on off' ;;
	*:--trace) echo 'FILE' ;;
	*:--metrics) echo 'FILE' ;;
	# end generated
	esac
}

_ringfeed_offer() {
	local kind=$1 word=$2

	# Readline's own completion of paths is the one that gets quoting, ~ and $VARIABLE right.
	case $kind in
	ANY) ;;
	FILE) compopt -o default ;;
	DIR) compopt -o dirnames ;;
	GROUP) mapfile -t COMPREPLY < <(compgen -g -- "$word") ;;
	PID) _ringfeed_offer "$(cd /proc && echo [0-9]*)" "$word" ;;
	*) mapfile -t COMPREPLY < <(compgen -W "$kind" -- "$word") ;;
	esac
}

_ringfeed() {
	local command=${COMP_WORDS[1]} word=$2 flag=$3 value IFS=$' \t\n'

	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		_ringfeed_offer "$(_ringfeed_commands) --help --version" "$word"
		return
	fi

	# Bash splits --flag=value into three words.
	[[ $flag != = ]] || flag=${COMP_WORDS[COMP_CWORD - 2]}
	value=$(_ringfeed_value "$command" "$flag")
	if [[ $value ]]; then
		_ringfeed_offer "$value" "$word"
	elif [[ $word == -* ]]; then
		_ringfeed_offer "$(_ringfeed_flags "$command") --help" "$word"
	elif [[ $command == top ]]; then
		_ringfeed_offer PID "$word"
	else
		_ringfeed_offer FILE "$word"
	fi
}

complete -F _ringfeed ringfeed
