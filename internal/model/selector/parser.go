package selector

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// parser descends this grammar. After an error it goes on returning nodes, which
// are thrown away, so that no rule needs to check.
//
//	or        = and {OR and}
//	and       = not {AND not}
//	not       = NOT not | predicate
//	predicate = sum [comparator sum | IS [NOT] NULL | [NOT] BETWEEN sum AND sum |
//	                 [NOT] IN "(" string {"," string} ")" | [NOT] LIKE string [ESCAPE string]]
//	sum       = product {("+" | "-") product}
//	product   = signed {("*" | "/") signed}
//	signed    = ("+" | "-") signed | name | string | number | TRUE | FALSE | "(" or ")"
type parser struct {
	lexer
	depth   int
	slots   map[string]int // a number for each property named
	lookups int            // mentions of properties
}

var (
	comparators = map[string]op{"=": opEqual, "<>": opNotEqual, "<": opLess, "<=": opAtMost, ">": opGreater, ">=": opAtLeast}
	sumOps      = map[string]op{"+": opAdd, "-": opSubtract}
	productOps  = map[string]op{"*": opMultiply, "/": opDivide}
)

func (p *parser) selector() *node {
	if p.advance(); p.token.kind == tokenEnd {
		return nil
	}
	root := p.or()
	if p.token.kind != tokenEnd {
		p.failAt(p.token.start, "expected an operator, or the end")
	}
	return p.typed(kindBool, root)
}

// typed fails if n can never be of that kind.
func (p *parser) typed(want kind, n *node) *node {
	if n.kind != kindNull && n.kind.String() != want.String() {
		p.failAt(n.start, "expected %v, found %v", want, n.kind)
	}
	return n
}

func (p *parser) nested(start int, rule func() *node) *node {
	if p.depth++; p.depth > MaxDepth {
		p.failAt(start, "it is nested more than %d deep; simplify it", MaxDepth)
	}
	n := rule()
	p.depth--
	return n
}

func (p *parser) acceptOneOf(ops map[string]op) (op, bool) {
	op, ok := ops[p.token.text]
	return op, ok && p.accept(p.token.text)
}

func (p *parser) or() *node  { return p.junction("OR", opOr, p.and) }
func (p *parser) and() *node { return p.junction("AND", opAnd, p.not) }

func (p *parser) junction(keyword string, op op, term func() *node) *node {
	terms := []*node{term()}
	for p.accept(keyword) {
		p.typed(kindBool, terms[0])
		terms = append(terms, p.typed(kindBool, term()))
	}
	if len(terms) == 1 {
		return terms[0]
	}
	return condition(op, terms...)
}

func (p *parser) not() *node {
	if start := p.token.start; p.accept("NOT") {
		return condition(opNot, p.typed(kindBool, p.nested(start, p.not)))
	}
	return p.predicate()
}

func (p *parser) predicate() *node {
	left := p.sum()
	if op, ok := p.acceptOneOf(comparators); ok {
		return p.comparison(op, left, p.sum())
	}
	if p.accept("IS") {
		negate := p.accept("NOT")
		p.expect("NULL")
		return negatedIf(negate, condition(opIsNull, left))
	}
	switch negate := p.accept("NOT"); {
	case p.accept("BETWEEN"):
		return p.between(left, negate)
	case p.accept("IN"):
		return negatedIf(negate, p.in(left))
	case p.accept("LIKE"):
		return negatedIf(negate, p.like(left))
	case negate:
		p.failAt(p.token.start, "expected BETWEEN, IN or LIKE")
	}
	return left
}

func (p *parser) comparison(op op, left, right *node) *node {
	if op != opEqual && op != opNotEqual {
		return condition(op, p.typed(kindLong, left), p.typed(kindLong, right))
	}
	for _, pair := range [...][2]*node{{left, right}, {right, left}} {
		if pair[1].op == opLiteral && pair[1].kind == kindString {
			if n := hasID(pair[0], string(pair[1].literal.text)); n != nil {
				return negatedIf(op == opNotEqual, n)
			}
		}
	}
	return condition(op, left, right)
}

func (p *parser) between(left *node, negate bool) *node {
	p.typed(kindLong, left)
	low := p.typed(kindLong, p.sum())
	p.expect("AND")
	high := p.typed(kindLong, p.sum())
	if negate {
		return condition(opOr, condition(opLess, left, low), condition(opGreater, left, high))
	}
	return condition(opAnd, condition(opAtLeast, left, low), condition(opAtMost, left, high))
}

func (p *parser) in(left *node) *node {
	n := condition(opIn, p.typed(kindString, left))
	n.set = map[string]bool{}
	var ids []*node
	p.expect("(")
	for more := true; more; more = p.accept(",") {
		text := p.string().text
		n.set[text] = true
		if id := hasID(left, text); id != nil {
			ids = append(ids, id)
		}
	}
	p.expect(")")
	switch len(ids) {
	case 0:
		return n
	case 1:
		return ids[0]
	}
	return condition(opOr, ids...)
}

func (p *parser) like(left *node) *node {
	n := condition(opLike, p.typed(kindString, left))
	text, escape := p.string(), noEscape
	if p.accept("ESCAPE") {
		t := p.string()
		if utf8.RuneCountInString(t.text) != 1 {
			p.failAt(t.start, "ESCAPE takes one character")
		}
		escape, _ = utf8.DecodeRuneInString(t.text)
	}
	if n.pattern = compilePattern(text.text, escape); n.pattern == nil {
		p.failAt(text.start, "the pattern ends with its escape character; double it to match it")
	}
	return n
}

func (p *parser) string() token {
	if p.token.kind != tokenString {
		p.failAt(p.token.start, "expected a string in single quotes")
	}
	return p.advance()
}

func (p *parser) sum() *node     { return p.arithmetic(sumOps, p.product) }
func (p *parser) product() *node { return p.arithmetic(productOps, p.signed) }

func (p *parser) arithmetic(ops map[string]op, operand func() *node) *node {
	left := operand()
	for {
		op, ok := p.acceptOneOf(ops)
		if !ok {
			return left
		}
		left = p.calculation(op, left, operand())
	}
}

func (p *parser) calculation(op op, left, right *node) *node {
	return &node{op: op, kind: kindLong, start: left.start, args: []*node{p.typed(kindLong, left), p.typed(kindLong, right)}}
}

func (p *parser) signed() *node {
	t := p.token
	switch {
	case t.kind == tokenName:
		return p.name(p.advance())
	case t.kind == tokenString:
		return literal(stringValue([]byte(p.advance().text)), t.start)
	case t.kind == tokenNumber:
		return p.number("", p.advance().text, t.start)
	case p.accept("TRUE"), p.accept("FALSE"):
		return literal(boolValue(t.text == "TRUE"), t.start)
	case p.accept("+"):
		return p.calculation(opMultiply, literal(longValue(1), t.start), p.nested(t.start, p.signed))
	case p.accept("-"):
		if p.token.kind == tokenNumber { // the lowest long has no positive counterpart
			return p.number("-", p.advance().text, t.start)
		}
		return p.calculation(opMultiply, literal(longValue(-1), t.start), p.nested(t.start, p.signed))
	case p.accept("("):
		n := p.nested(t.start, p.or)
		p.expect(")")
		return n
	case p.accept("NULL"):
		p.failAt(t.start, "NULL is not a value; write IS NULL or IS NOT NULL")
	}
	p.failAt(t.start, "expected a name, a value or (")
	return literal(value{}, t.start)
}

func (p *parser) name(t token) *node {
	if isHeader(t.text) {
		return &node{op: opHeader, start: t.start, text: t.text}
	}
	p.lookups++
	slot, ok := p.slots[t.text]
	if !ok {
		slot = len(p.slots)
		p.slots[t.text] = slot
	}
	return &node{op: opProperty, start: t.start, text: t.text, slot: slot}
}

func (p *parser) number(sign, digits string, start int) *node {
	digits = strings.ToLower(digits)
	if !strings.HasPrefix(digits, "0x") && strings.ContainsAny(digits, ".efd") {
		bits := 64
		if strings.HasSuffix(digits, "f") {
			bits = 32
		}
		f, err := strconv.ParseFloat(sign+strings.TrimRight(digits, "fd"), bits)
		if err != nil {
			p.failAt(start, "the number is out of range")
		}
		return literal(doubleValue(f), start)
	}
	n, err := strconv.ParseInt(sign+strings.TrimSuffix(digits, "l"), 0, 64)
	if err != nil {
		p.failAt(start, "a whole number must fit 64 bits, and is octal if it starts with 0")
	}
	return literal(longValue(n), start)
}
