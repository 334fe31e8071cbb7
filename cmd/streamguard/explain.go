package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"streamguard/internal/config"
	"streamguard/internal/monitor"
	"streamguard/internal/plan"
	"streamguard/proxy"
	"streamguard/rules"
)

type explainCommand struct {
	Words []string `arg:"" name:"key-or-command" help:"A key, or a Redis command with its arguments."`
	DB    database `help:"The database (default 0)." placeholder:"N"`
	JSON  bool     `help:"Report as JSON."`
}

func (*explainCommand) Help() string {
	return `It changes nothing, and needs only a read-only Redis user. Without Redis, it takes every stream to be empty.

Examples:

	streamguard explain orders:eu
	streamguard explain XADD orders:eu MAXLEN 10 '*' item 42
	streamguard explain XTRIM orders:eu MAXLEN 0
	streamguard explain -- EXPIRE orders:eu -1`
}

type explanation struct {
	Rule     string       `json:"rule,omitempty"`
	Observed bool         `json:"observed,omitempty"`
	Stream   *plan.Stream `json:"stream,omitempty"`
	Refusal  string       `json:"refusal,omitempty"`
	Sent     []string     `json:"sent,omitempty"`
	Offline  string       `json:"offline,omitempty"`
}

func (c *explainCommand) Run(ctx context.Context, flags *Flags) error {
	if words := strings.Fields(c.Words[0]); len(c.Words) == 1 && len(words) > 1 && proxy.IsCommand(words[0]) {
		c.Words = words // a whole command in quotes
	}
	return flags.reading(ctx, func(a *app, unreachable error) error {
		if exists, err := a.redis.HasDB(ctx, int(c.DB)); !exists {
			return cmp.Or(err, fmt.Errorf("there is no database %d", c.DB))
		}
		var result explanation
		var text strings.Builder
		var rule *rules.Rule
		var outcome string
		if len(c.Words) == 1 && !slices.Contains([]string{"FLUSHDB", "FLUSHALL"}, strings.ToUpper(c.Words[0])) {
			rule, outcome = c.key(ctx, a, &result)
		} else {
			rule, outcome = c.command(ctx, a, &result)
		}
		if rule == nil {
			text.WriteString(noRule(c.Words))
		} else {
			result.Rule, result.Observed = rule.Name, rule.Observe
			fmt.Fprintf(&text, "Rule %s applies: %s.\n", rules.Quote(rule.Name), config.Describe(rule))
		}
		if text.WriteString(outcome); unreachable != nil {
			result.Offline = unreachable.Error()
			fmt.Fprintf(&text, "\nThis takes the stream to be empty and without groups: %v", unreachable)
		}
		return report(c.JSON, result, strings.TrimSpace(text.String()))
	})
}

func noRule(words []string) string {
	switch name := strings.ToUpper(words[0]); {
	case len(words) == 1 || rules.Risks()[name].Least > 0:
		return "No rule applies.\n"
	case strings.HasPrefix(name, "EVAL") || strings.HasPrefix(name, "FCALL"):
		return "Scripts are not inspected: only an ACL bounds what they remove.\n"
	case !proxy.IsCommand(name):
		return "streamguard does not know this command, so no rule is consulted.\n"
	}
	return "This command removes no entries, so no rule is consulted.\n"
}

func (c *explainCommand) key(ctx context.Context, a *app, result *explanation) (*rules.Rule, string) {
	rule, l := a.keeper.Rules().For(int(c.DB), []byte(c.Words[0])), a.redis.Survey(ctx, int(c.DB), c.Words[0])[0]
	if l.Err == nil && !l.Exists {
		return rule, fmt.Sprintf("There is no such stream in database %d now.", c.DB)
	}
	result.Stream = plan.Describe(l, rule)
	var text strings.Builder
	text.WriteString("\n")
	plan.PrintTable(&text, result.Stream)
	return rule, text.String() + result.Stream.Trouble()
}

func (c *explainCommand) command(ctx context.Context, a *app, result *explanation) (*rules.Rule, string) {
	ctx, stop := context.WithCancel(ctx)
	var keeping sync.WaitGroup
	keeping.Go(func() { a.keeper.Run(ctx) })
	e := proxy.NewServer(a.config, a.parts(monitor.New(a.redis.Connected))).Explain(int(c.DB), c.Words)
	defer keeping.Wait()
	defer stop()

	result.Refusal = e.Refusal
	var sent []string
	for _, word := range e.Sent {
		if result.Sent = append(result.Sent, rules.EscapeWhole(word)); strings.Trim(word, "*~=>$+") != "" || word == "" {
			word = rules.Quote(word)
		}
		sent = append(sent, word)
	}
	switch {
	case e.Refusal != "" && e.Sent == nil:
		return e.Rule, "Refused: " + e.Refusal
	case e.Refusal != "":
		return e.Rule, "Passes unchanged, since the rule only observes. Enforced, it would be refused: " + e.Refusal
	case slices.Equal(e.Sent, c.Words):
		return e.Rule, "Passes unchanged." + c.afterwards(ctx, a, e.Rule)
	}
	return e.Rule, "Goes to Redis as: " + strings.Join(sent, " ") + c.afterwards(ctx, a, e.Rule)
}

func (c *explainCommand) afterwards(ctx context.Context, a *app, rule *rules.Rule) string {
	if rule == nil || rule.Observe || !strings.EqualFold(c.Words[0], "XADD") {
		return ""
	}
	if trouble := plan.Describe(a.redis.Survey(ctx, int(c.DB), c.Words[1])[0], rule).Trouble(); trouble != "" {
		return "\nThe stream: " + trouble
	}
	return "\nWhatever it leaves past the limits is trimmed within a second, short of protected entries."
}
