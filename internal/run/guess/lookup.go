package guess

// longestMatch is where a longer match says no more.
const longestMatch = 48

// Lookup appends the tokens that followed the longest earlier match of the last tokens, up to so many.
// Among equal matches the latest wins.
func Lookup(guesses []Guess, tokens []int, most int) []Guess {
	last, next, longest := len(tokens)-1, 0, 0
	for end := last - 1; end >= 0 && longest < longestMatch; end-- {
		length := 0
		for length <= end && length < longestMatch && tokens[end-length] == tokens[last-length] {
			length++
		}
		if length > longest {
			next, longest = end+1, length
		}
	}
	// A match that runs into the end is a loop, which goes round again.
	for i := 0; i < most && longest > 0; i++ {
		guesses = append(guesses, matched(tokens[next+i%(len(tokens)-next)], longest+i))
	}
	return guesses
}
