package jinja

import "math/big"

var comparingTests = map[string]string{
	"==": "==", "eq": "==", "equalto": "==", "!=": "!=", "ne": "!=", "in": "in",
	"<": "<", "lt": "<", "lessthan": "<", "<=": "<=", "le": "<=", ">": ">", "gt": ">", "greaterthan": ">", ">=": ">=", "ge": ">=",
}

func isText(value any) bool { return is[string](value) || is[markup](value) }

func isSequence(value any) bool {
	l, isList := value.(*list)
	return isText(value) || isList && !l.isView() || is[*dict](value) || is[undefined](value)
}

var typeTests = map[string]func(any) bool{
	"undefined": is[undefined], "boolean": is[bool], "float": is[float64], "mapping": is[*dict], "escaped": is[markup],
	"number": isNumber, "string": isText, "sequence": isSequence,
	"defined":  func(v any) bool { return !is[undefined](v) },
	"none":     func(v any) bool { return v == nil },
	"true":     func(v any) bool { return v == true },
	"false":    func(v any) bool { return v == false },
	"integer":  func(v any) bool { return is[int](v) || is[*big.Int](v) },
	"iterable": func(v any) bool { return isSequence(v) || is[*list](v) || is[*generator](v) || is[*loopState](v) },
	"callable": func(v any) bool { return is[*function](v) || is[*loopState](v) || is[undefined](v) },
}

func (r *run) test(name string, value any, a arguments) bool {
	r.step(1)
	if test, ok := typeTests[name]; ok {
		a.bind()
		return test(value)
	} else if operator, ok := comparingTests[name]; ok {
		return r.compare(operator, value, a.bind("other")[0])
	}
	switch name {
	case "sameas":
		other := a.bind("other")[0]
		return !is[undefined](value) && value == other
	case "divisibleby":
		return r.equal(r.calculate("%", value, a.bind("num")[0]), 0, 0)
	case "even", "odd":
		a.bind()
		return r.equal(r.calculate("%", value, 2), name == "odd", 0)
	case "lower", "upper":
		return r.stringMethod(r.text(value), "is"+name, a).(bool)
	}
	failf("the test %.40q is not supported", name)
	return false
}
