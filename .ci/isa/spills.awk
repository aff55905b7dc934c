# Reads `objdump -d --no-show-raw-insn` of amd64 or arm64, and fails if an innermost loop that multiplies in a tile
# function moves a vector to or from the stack. It also fails if it finds no tiles, or a tile's products in no loop.
# For the tallest tiles of matrix instructions it prints the share that those have of their loop, which has to reach `least`.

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
		if (text[i] !~ /^(jmp|ret|b\t)/) reached[i + 1] = 1
		if (i in target) reached[at[target[i]]] = 1
	}
	return last in reached
}

function matches(first, last, pattern,    i, found) {
	for (i = first; i <= last; i++) found += text[i] ~ pattern
	return found
}

function check_tile(    i, first, last, previous_first, stack, products, most, size) {
	if (!matches(1, count, PRODUCT)) return # a tile of more rows than its set uses is empty
	stack = matches(1, count, "^mov +%rsp,%rbp") ? "\\(%r[sb]p" : "\\(%rsp|\\[sp" # otherwise rbp is a register like any other
	tiles++
	for (last = 1; last <= count; last++) {
		if (!(last in target)) continue
		first = at[target[last]]
		if (!first || first > last || first < previous_first || !connected(first, last)) continue
		if (!(products = matches(first, last, PRODUCT))) continue
		previous_first = first # a later loop that starts before this one encloses it
		for (i = first; i <= last; i++) {
			if (text[i] ~ VECTOR && text[i] ~ stack) complain(name " spills: " text[i])
		}
		if (products > most) {
			most = products
			size = last - first + 1
		}
	}
	if (!most) complain(name " has no innermost loop that multiplies")
	else if (name ~ /_[06]$/ && matches(1, count, MATRIX)) {
		print file ": " name " has " most " matrix instructions in a loop of " size
		if (most < least * size) complain(name " has too few")
	}
}

function end_function() {
	if (name ~ /_tiles_[0-9]+($|\.)/) check_tile()
	count = 0
	split("", at)
	split("", target)
}

BEGIN {
	MATRIX = "^(tdpb|smmla|bfmmla)"
	PRODUCT = MATRIX "|^(vfmadd|vdpbf16ps|vpdpbusd|vpdpwssd|vpmaddubsw|vpmaddwd|fmla|sdot|bfdot)"
	VECTOR = "%[xyzt]mm|[\t {][qdv][0-9]"
}

/^[0-9a-f]+ <.*>:$/ {
	end_function()
	name = substr($2, 2, length($2) - 3)
}

/^ *[0-9a-f]+:\t/ {
	at[substr($1, 1, length($1) - 1)] = ++count
	text[count] = substr($0, index($0, "\t") + 1)
	if ($2 !~ /^(j|b$|b\.|[ct]bn?z)/) next
	for (field = 4; field <= NF; field++) {
		if ($field ~ /^</) target[count] = $(field - 1)
	}
}

END {
	end_function()
	if (!tiles) complain("no tile functions found")
	if (!failed) print file ": no spills in " tiles " tiles"
	exit failed
}
