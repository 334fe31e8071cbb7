package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"streamguard/internal/command"
	"streamguard/internal/config"
	"streamguard/internal/guard"
	"streamguard/internal/plan"
	"streamguard/internal/resp"
	"streamguard/rules"
)

type explainCommand struct {
	Words []string `arg:"" name:"key-or-command" help:"A key, or a Redis command with its arguments."`
	DB    database `help:"The database (default 0)." placeholder:"N"`
	JSON  bool     `help:"Report as JSON."`

	surveyor *plan.Surveyor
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
	if words := strings.Fields(c.Words[0]); len(c.Words) == 1 && len(words) > 1 && isCommand(words[0]) {
		c.Words = words // a whole command in quotes
	}
	return flags.reading(ctx, func(a *app, unreachable error) error {
		if exists, err := a.redis.HasDB(ctx, int(c.DB)); !exists {
			return cmp.Or(err, fmt.Errorf("there is no database %d", c.DB))
		}
		if err := a.record.Judge(ctx); err != nil {
			return err
		}
		c.surveyor = plan.NewSurveyor(ctx, a.redis, a.record.Rules(), a.config.TotalBacklog)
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
			if rule.Hold.Held() {
				fmt.Fprintln(&text, "The", rule.HoldNotice())
			}
		}
		text.WriteString(outcome)
		if unreachable != nil {
			result.Offline = unreachable.Error()
			fmt.Fprintf(&text, "\nThis takes the stream to be empty and without groups: %v", unreachable)
		}
		return report(c.JSON, result, strings.TrimSpace(text.String()))
	})
}

func isCommand(name string) bool { return command.Named([]byte(name)).Name != "" }

func noRule(words []string) string {
	switch name := strings.ToUpper(words[0]); {
	case len(words) == 1 || command.Named([]byte(name)).Least > 0:
		return "No rule applies.\n"
	case strings.HasPrefix(name, "EVAL") || strings.HasPrefix(name, "FCALL"):
		return "Scripts are not inspected: only an ACL bounds what they remove.\n"
	case !isCommand(name):
		return "streamguard does not know this command, so no rule is consulted.\n"
	}
	return "This command removes no entries, so no rule is consulted.\n"
}

func (c *explainCommand) key(ctx context.Context, a *app, result *explanation) (*rules.Rule, string) {
	rule := a.record.For(int(c.DB), []byte(c.Words[0]))
	c.pressure(ctx, c.Words[0], rule)
	result.Stream = c.surveyor.Describe(ctx, int(c.DB), c.Words[0])[0]
	if result.Stream == nil {
		return rule, fmt.Sprintf("There is no such stream in database %d now.", c.DB)
	}
	var text strings.Builder
	text.WriteString("\n")
	plan.PrintTable(&text, result.Stream)
	if text.WriteString("\n"); result.Stream.Retire {
		text.WriteString("It is past max_idle, so a sweep would remove it.\n")
	}
	for _, f := range result.Stream.Findings() {
		fmt.Fprintln(&text, f.Text)
	}
	return rule, text.String()
}

// pressure has the surveyor find out how the limits stand that a key shares with others.
func (c *explainCommand) pressure(ctx context.Context, key string, rule *rules.Rule) (p rules.Pressure) {
	var err error
	if rule != nil {
		p, err = c.surveyor.Pressure(ctx, rules.Name{DB: int(c.DB), Key: key}, rule)
	}
	if err != nil {
		slog.Warn("this leaves out some streams that share a limit with the key", "error", err)
	}
	return p
}

// judge returns the rule that a command comes under, and the verdict that a proxy would reach.
func (c *explainCommand) judge(ctx context.Context, a *app, r *resp.Request) (*rules.Rule, guard.Verdict) {
	spec, db := command.Named(r.Args[0]), int(c.DB)
	if found := guard.Open(a.record.Rules(), spec, r.Args, db, time.Now()); found != nil {
		return found.Rule, a.redis.Judge(ctx, a.redis.Entry(), found)
	}
	if spec.Kind != command.XAdd && spec.Kind != command.XTrim || len(r.Args) < spec.Least {
		return nil, guard.Verdict{}
	}
	switch rule := a.record.For(db, r.Args[1]); {
	case rule == nil:
		return nil, guard.Verdict{}
	case spec.Kind == command.XTrim:
		return rule, a.redis.Judge(ctx, nil, guard.OpenTrim(r, db, rule))
	default:
		return rule, a.redis.Judge(ctx, nil, guard.OpenWrite(r, db, rule, c.pressure(ctx, c.Words[1], rule), time.Now()))
	}
}

func (c *explainCommand) command(ctx context.Context, a *app, result *explanation) (*rules.Rule, string) {
	rule, v := c.judge(ctx, a, resp.Parse(resp.Command(c.Words...)))
	words := c.Words
	if v.Refusal != nil {
		result.Refusal = v.Refusal.Message()
	}
	if v.Action == guard.Refuse {
		return v.Refusal.Rule, "Refused: " + result.Refusal
	}
	if v.Action == guard.Rewrite {
		words = nil
		for _, word := range resp.Parse(v.Send).Args {
			words = append(words, string(word))
		}
	}
	var sent []string
	for _, word := range words {
		result.Sent = append(result.Sent, rules.EscapeWhole(word))
		if strings.Trim(word, "*~=>$+") != "" || word == "" {
			word = rules.Quote(word)
		}
		sent = append(sent, word)
	}
	switch {
	case v.Refusal != nil:
		return rule, "Passes unchanged, since the rule only observes. Enforced, it would be refused: " + result.Refusal
	case v.Action == guard.Trim && rule.ClampTrim && !rule.AllowTrim:
		return rule, "Runs as the guarded trim, which goes no further than the rule's limits, and stops at protected entries."
	case v.Action == guard.Trim:
		return rule, "Runs as the guarded trim, which goes as far as asked, short of protected entries."
	case slices.Equal(words, c.Words):
		return rule, "Passes unchanged." + c.afterwards(ctx, rule)
	}
	return rule, "Goes to Redis as: " + strings.Join(sent, " ") + c.afterwards(ctx, rule)
}

func (c *explainCommand) afterwards(ctx context.Context, rule *rules.Rule) string {
	if rule == nil || rule.Observe || rule.Unconfirmed || rule.InjectionSuffices() || !strings.EqualFold(c.Words[0], "XADD") {
		return ""
	}
	if s := c.surveyor.Describe(ctx, int(c.DB), c.Words[1])[0]; s != nil && len(s.Findings()) > 0 {
		return "\nThe stream: " + s.Findings()[0].Text
	}
	if rule.Archives() {
		return "\nWhatever is past the limits then goes to the archive, short of protected entries."
	}
	return "\nThe guarded trim then takes whatever is past the limits, short of protected entries."
}
