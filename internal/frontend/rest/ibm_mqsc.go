package rest

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/keelq/keelq/internal/base/reason"
	"github.com/keelq/keelq/internal/frontend/mqsc"
)

// commandFailed is IBM's MQRCCF_COMMAND_FAILED.
const commandFailed reason.Code = 3008

type ibmCommand struct {
	Type               string         `json:"type"`
	Command            string         `json:"command"`
	Qualifier          string         `json:"qualifier"`
	Name               string         `json:"name"`
	Parameters         map[string]any `json:"parameters"`
	ResponseParameters []string       `json:"responseParameters"`
}

type ibmCommandResponse struct {
	CompletionCode int            `json:"completionCode"`
	ReasonCode     reason.Code    `json:"reasonCode"`
	Text           []string       `json:"text,omitempty"`
	Message        []string       `json:"message,omitempty"`
	Parameters     map[string]any `json:"parameters,omitempty"`
}

type ibmCommandAnswer struct {
	Responses      []ibmCommandResponse `json:"commandResponse"`
	CompletionCode int                  `json:"overallCompletionCode"`
	ReasonCode     reason.Code          `json:"overallReasonCode"`
}

func runIBMCommand(c *call, command ibmCommand) error {
	text, err := command.text()
	if err != nil {
		return err
	}
	result, err := mqsc.NewExecutor(c.admin())(c.ctx(), mqsc.Command{Text: text})
	if err != nil {
		return err
	}
	answer, outcome := ibmCommandAnswer{}, ibmCommandResponse{}
	if result.Outcome != mqsc.OK {
		answer.CompletionCode, answer.ReasonCode = completionFailed, commandFailed
		outcome.CompletionCode, outcome.ReasonCode = completionFailed, cmp.Or(result.Reason, commandFailed)
	}
	switch {
	case command.Type == "runCommand":
		for _, block := range blocksOf(&result) {
			outcome.Text = []string{block}
			answer.Responses = append(answer.Responses, outcome)
		}
	case len(result.Objects) == 0:
		outcome.Message = blocksOf(&result)
		answer.Responses = append(answer.Responses, outcome)
	default:
		for _, row := range result.Rows() {
			outcome.Parameters = map[string]any{}
			for name, value := range row {
				outcome.Parameters[strings.ToLower(name)] = value
			}
			answer.Responses = append(answer.Responses, outcome)
		}
	}
	return c.json(http.StatusOK, answer)
}

// blocksOf gives what runmqsc would print as a line for each object, as IBM's API does.
func blocksOf(result *mqsc.Result) (blocks []string) {
	for _, part := range result.Parts() {
		blocks = append(blocks, strings.ReplaceAll(strings.TrimSuffix(part, "\n"), "\n", " "))
	}
	return blocks
}

var (
	mqscKeyword = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]*$`)
	mqscWhere   = regexp.MustCompile(`^\s*(\w+)\s+(\w+)\s+'?(.*?)'?\s*$`)
	// bareKeywords are written KEYWORD or NOKEYWORD, which JSON has as yes and no.
	bareKeywords = []string{"REPLACE", "PURGE", "FORCE", "SHARE", "HARDENBO", "TRIGGER", "CURRENT", "SAVED"}
)

func mqscString(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }

// text writes the command as MQSC. Only keywords stand outside quotes, so no value
// can add to it.
func (c *ibmCommand) text() (string, error) {
	switch text, _ := c.Parameters["command"].(string); {
	case c.Type == "runCommand" && strings.TrimSpace(text) != "":
		return text, nil
	case c.Type != "runCommandJSON":
		return "", badRequest(`the body is not a command; send {"type":"runCommand","parameters":{"command":"DISPLAY QMGR"}}, or one of type runCommandJSON`)
	}
	names := slices.Sorted(maps.Keys(c.Parameters))
	for _, word := range slices.Concat([]string{c.Command, c.Qualifier}, names, c.ResponseParameters) {
		if !mqscKeyword.MatchString(word) {
			return "", badRequest("%.40q is not an MQSC keyword; command, qualifier and each parameter's name must be one", word)
		}
	}
	terms := []string{c.Command, c.Qualifier}
	if c.Name != "" {
		terms[1] += "(" + mqscString(c.Name) + ")"
	}
	for _, name := range names {
		term, err := mqscTerm(strings.ToUpper(name), c.Parameters[name])
		if err != nil {
			return "", err
		}
		terms = append(terms, term)
	}
	return strings.Join(append(terms, c.ResponseParameters...), " "), nil
}

func mqscTerm(name string, value any) (string, error) {
	if number, ok := value.(json.Number); ok {
		return name + "(" + number.String() + ")", nil
	}
	if list, ok := value.([]any); ok {
		words := make([]string, len(list))
		for i, item := range list {
			text, ok := item.(string)
			if !ok {
				return "", badRequest("the list in parameter %s has an item that is not a string; correct it", name)
			}
			words[i] = mqscString(text)
		}
		return name + "(" + strings.Join(words, ",") + ")", nil
	}
	text, ok := value.(string)
	switch bare := slices.Contains(bareKeywords, name); {
	case !ok:
		return "", badRequest("parameter %s is neither a string, a number nor a list; correct it", name)
	case bare && strings.EqualFold(text, "yes"):
		return name, nil
	case bare && strings.EqualFold(text, "no"):
		return "NO" + name, nil
	case name == "WHERE":
		if match := mqscWhere.FindStringSubmatch(text); match != nil {
			return "WHERE(" + match[1] + " " + match[2] + " " + mqscString(match[3]) + ")", nil
		}
	}
	return name + "(" + mqscString(text) + ")", nil
}
