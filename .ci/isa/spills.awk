# Reads `objdump -d --no-show-raw-insn`, and fails if an innermost loop of a tile function moves a
# vector to or from the stack. It also fails if it finds no tiles, or a tile's products in no such loop.

function complain(message) {
	print file ": " message
	failed = 1
}

# Whether control can get from instruction `first` to `last` without leaving that stretch. A jump
# backwards closes a loop only then: it may also return from a block that was moved out of line.
function connected(first, last,    i, reached) {
	reached[first] = 1
	for (i = first; i < last; i++) {
		if (!(i in reached)) continue
		if (text[i] !~ /^(jmp|ret)/) reached[i + 1] = 1
		if (i in target) reached[at[target[i]]] = 1
	}
	return last in reached
}

function check_tile(    i, first, last, previous_first, stack, multiplies, loop_multiplies) {
	stack = "\\(%rsp"
	for (i = 1; i <= count; i++) {
		if (text[i] ~ /^mov +%rsp,%rbp/) stack = "\\(%r[sb]p" # otherwise rbp is a register like any other
		if (text[i] ~ PRODUCT) multiplies = 1
	}
	if (!multiplies) return # a tile of more rows than its set uses is empty
	tiles++
	for (last = 1; last <= count; last++) {
		if (!(last in target)) continue
		first = at[target[last]]
		if (!first || first > last || first < previous_first || !connected(first, last)) continue
		previous_first = first # a later loop that starts before this one encloses it
		for (i = first; i <= last; i++) {
			if (text[i] ~ PRODUCT) loop_multiplies = 1
			if (text[i] ~ /%[xyz]mm/ && text[i] ~ stack) complain(name " spills: " text[i])
		}
	}
	if (!loop_multiplies) complain(name " has no innermost loop that multiplies")
}

function end_function() {
	if (name ~ /_tiles_[0-9]+($|\.)/) check_tile()
	count = 0
	split("", at)
	split("", target)
}

BEGIN { PRODUCT = "^(vfmadd|vdpbf16ps|vpdpbusd|vpmaddubsw)" }

/^[0-9a-f]+ <.*>:$/ {
	end_function()
	name = substr($2, 2, length($2) - 3)
}

/^ *[0-9a-f]+:\t/ {
	at[substr($1, 1, length($1) - 1)] = ++count
	text[count] = substr($0, index($0, "\t") + 1)
	if ($2 ~ /^j/) target[count] = $3
}

END {
	end_function()
	if (!tiles) complain("no tile functions found")
	if (!failed) print file ": no spills in " tiles " tiles"
	exit failed
}
