package ordered

import (
	"strings"
	"testing"
)

func TestOrderAndSpellingSurvive(t *testing.T) {
	value, err := Parse([]byte(`{"z":20.0,"a":[9007199254740993,1e-07,null,{}],"<":"é\n","z":[]}`))
	const want = `{"z": [], "a": [9007199254740993, 1e-07, null, {}], "<": "é\n"}`
	if got := string(Append(nil, value)); err != nil || got != want {
		t.Errorf("got %s and %v", got, err)
	}
}

func TestWhatIsNotOneValueIsRefused(t *testing.T) {
	for _, text := range []string{"", "{} {}", `{"a":}`, "[1,", strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1)} {
		if _, err := Parse([]byte(text)); err == nil {
			t.Errorf("%.20q passes", text)
		}
	}
}
