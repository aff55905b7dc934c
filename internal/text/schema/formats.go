package schema

import (
	"fmt"
	"strings"
	"sync"

	"github.com/cleave/cleave/internal/text/grammar"
)

type format struct {
	language func() *grammar.Language
	longest  int
}

// lazily keeps the making of a language out of a program's start.
func lazily(pattern string) func() *grammar.Language {
	return sync.OnceValue(func() *grammar.Language { return grammar.Must(pattern) })
}

func formatOf(pattern string, longest int) format { return format{lazily(pattern), longest} }

// Each pattern has the usual spellings, which all validators take. Leap seconds and the year 0 are not among them.
const (
	year     = `([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])`
	fourth   = `(0[48]|[2468][048]|[13579][26])`
	date     = `(` + year + `-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(\d\d` + fourth + `|` + fourth + `00)-02-29)`
	minutes  = `([01]\d|2[0-3]):[0-5]\d`
	time     = minutes + `:[0-5]\d(\.\d{1,9})?(Z|[-+]` + minutes + `)`
	clock    = `T(\d{1,9}H(\d{1,9}M(\d{1,9}S)?)?|\d{1,9}M(\d{1,9}S)?|\d{1,9}S)`
	duration = `P((\d{1,9}D|\d{1,9}M(\d{1,9}D)?|\d{1,9}Y(\d{1,9}M(\d{1,9}D)?)?)(` + clock + `)?|` + clock + `|\d{1,9}W)`

	octet = `(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	// Two hyphens in a row would have to be Punycode.
	label = `[[:alnum:]](-?[[:alnum:]]){0,31}`
	host  = label + `(\.` + label + `)*`
	atom  = "[-[:alnum:]!#$%&'*+/=?^_`{|}~]+"
	email = atom + `(\.` + atom + `)*@` + label + `(\.` + label + `)+`

	uriPart   = `([-\w.~!$&'()*+,;=]|%[[:xdigit:]]{2})`
	segment   = `(` + uriPart + `|[:@])`
	authority = `//((` + uriPart + `|:)*@)?[-\w.~]*(:\d{1,5})?(/` + segment + `*)*`
	uriTail   = `(\?(` + segment + `|[/?])*)?(#(` + segment + `|[/?])*)?`
	uri       = `[[:alpha:]][-[:alnum:]+.]*:(` + authority + `|/?(` + segment + `+(/` + segment + `*)*)?)` + uriTail
	reference = uri + `|(` + authority + `|(/` + segment + `+|(` + uriPart + `|@)+)(/` + segment + `*)*|/)?` + uriTail
	pointer   = `(/([^~/]|~[01])*)*`
)

func ipv6() string {
	const group = `[[:xdigit:]]{1,4}`
	forms := []string{`(` + group + `:){7}` + group, `::(` + group + `(:` + group + `){0,6})?`, `(` + group + `:){7}:`}
	for before := 1; before <= 6; before++ {
		forms = append(forms, fmt.Sprintf(`(%s:){%d}(:|(:%s){1,%d})`, group, before, group, 7-before))
	}
	return strings.Join(forms, "|")
}

var formats = map[string]format{
	"date": formatOf(date, grammar.Unbounded), "time": formatOf(time, grammar.Unbounded),
	"date-time": formatOf(date+"T"+time, grammar.Unbounded), "duration": formatOf(duration, grammar.Unbounded),
	"email": formatOf(email, 64), "idn-email": formatOf(email, 64), "hostname": formatOf(host, 253), "idn-hostname": formatOf(host, 253),
	"ipv4": formatOf(octet+`(\.`+octet+`){3}`, grammar.Unbounded), "ipv6": formatOf(ipv6(), grammar.Unbounded),
	"uuid": formatOf(`[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`, grammar.Unbounded),
	"uri":  formatOf(uri, grammar.Unbounded), "uri-reference": formatOf(reference, grammar.Unbounded),
	"iri": formatOf(uri, grammar.Unbounded), "iri-reference": formatOf(reference, grammar.Unbounded),
	"json-pointer": formatOf(pointer, grammar.Unbounded), "relative-json-pointer": formatOf(`(0|[1-9]\d{0,8})(#|`+pointer+`)`, grammar.Unbounded),
}

// unenforcedFormats are the rest of the standard's. A format of anyone else's is a note to the reader.
var unenforcedFormats = []string{"regex", "uri-template"}
