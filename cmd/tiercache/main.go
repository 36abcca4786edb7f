// Command tiercache lets an operator inspect, invalidate, bypass and watch the caches in a Redis, and check
// that the server suits them. Run it with --help.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
)

const overview = `Inspect, invalidate, bypass and watch tiercache caches, and check the Redis behind them.

Name the server with --redis, or with TIERCACHE_REDIS, which keeps a password out of the process list:
  standalone  redis://USER:PASSWORD@HOST:6379/DB   or   unix:///PATH
  Sentinel    redis://HOST:26379/DB?master_name=NAME&addr=HOST2:26379&username=USER&password=PASSWORD
              (credentials before the host are the sentinels')
  Cluster     redis://USER:PASSWORD@HOST:6379?addr=HOST2:6379   (one node is enough)
  TLS         rediss:// in place of redis://
Percent-encode users and passwords. No message quotes the URL.

The application's ACL is enough. inspect, delete, clear and bypass name what a user lacks of it before they act,
and are members of the fleet while they run. A cache is known once an instance has opened it.

Exit codes:
  0  done
  1  inspect found nothing that would be served, or a check of doctor failed
  2  bad usage, URL, cache name or key, or a refusal because of NoLoader; nothing was changed
  3  Redis could not be used, or the output could not be written
  4  a write was not confirmed, and may be partly done; run it again`

// keysHelp ends the help of the commands that take keys.
const keysHelp = `

Numbers, hex and UUIDs are read in their usual spellings; strings and tags are taken exactly. Join a struct key's
fields with ':', and put a key that begins with '-' after --. The command cannot run your code: give any other
text marshaler exactly as it marshals, and the key of a cache with Normalize in its normal spelling.
Any other spelling is another key.`

func main() {
	logging.Disable() // go-redis would repeat on standard error what is reported anyway
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	a := &app{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: os.Getenv}
	os.Exit(a.run(ctx, os.Args[1:]))
}

// app is one run of the command.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string

	url, prefix       string
	caCert, cert, key string
	timeout           time.Duration
	json              bool
}

// run returns the exit code.
func (a *app) run(ctx context.Context, args []string) int {
	args, url := withoutURLs(args)
	root := a.rootCommand(url)
	root.SetArgs(args)
	return a.exit(root.ExecuteContext(ctx))
}

func (a *app) rootCommand(urlArgument string) *cobra.Command {
	root := &cobra.Command{
		Use:           "tiercache",
		Long:          overview,
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(_ *cobra.Command, args []string) error {
			return a.settle(urlArgument, args)
		},
	}
	root.SetOut(a.stdout)
	root.SetErr(a.stderr)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w: see %s --help; a key that begins with '-' goes after --", err, cmd.CommandPath())
	})
	flags := root.PersistentFlags()
	flags.StringVar(&a.url, "redis", "", "`URL` of the Redis (default $TIERCACHE_REDIS)")
	flags.StringVar(&a.prefix, "prefix", "", "the application's Options.Prefix (default $TIERCACHE_PREFIX, or \"tier\")")
	flags.DurationVar(&a.timeout, "timeout", 5*time.Second, "longest wait for one round trip, in place of the URL's timeouts")
	flags.BoolVar(&a.json, "json", false, "print JSON, one object a line; errors too, on standard error")
	flags.StringVar(&a.caCert, "cacert", "", "TLS: PEM `FILE` of the authorities to trust (default: the system's)")
	flags.StringVar(&a.cert, "cert", "", "TLS: PEM `FILE` of the client certificate")
	flags.StringVar(&a.key, "cert-key", "", "TLS: PEM `FILE` of its private key (default: the --cert file)")
	root.AddCommand(a.cachesCommand(), a.inspectCommand(), a.deleteCommand(), a.clearCommand(), a.bypassCommand(), a.watchCommand(), a.doctorCommand(), a.versionCommand())
	return root
}

const hiddenURL = "[a Redis URL]"

var (
	urlPattern  = regexp.MustCompile(`(?is)(rediss?|unix)[\w+-]*://.*`)
	validPrefix = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)
)

// withoutURLs takes URLs out of the arguments before "--", and returns the last. The flag parser
// quotes what it cannot place, and so would show the password of a misplaced URL.
func withoutURLs(args []string) (rest []string, url string) {
	rest = append([]string{}, args...)
	for i := 0; i < len(rest) && rest[i] != "--"; i++ {
		if found := urlPattern.FindString(rest[i]); found != "" {
			rest[i], url = strings.TrimSuffix(rest[i], found)+hiddenURL, found
		}
	}
	return rest, url
}

func refuseURLs(args []string) error {
	if strings.Contains(strings.Join(args, " "), hiddenURL) {
		return misuse("a Redis URL goes after --redis; if it is a key or a tag, give it on standard input")
	}
	return nil
}

// settle completes the flags from the environment, and checks them.
func (a *app) settle(urlArgument string, args []string) error {
	if err := refuseURLs(args); err != nil {
		return err
	}
	a.url = strings.TrimSpace(cmp.Or(strings.Replace(a.url, hiddenURL, urlArgument, 1), a.getenv("TIERCACHE_REDIS")))
	a.prefix = cmp.Or(strings.TrimSpace(cmp.Or(a.prefix, a.getenv("TIERCACHE_PREFIX"))), "tier")
	switch {
	case !validPrefix.MatchString(a.prefix):
		return misuse("the prefix must be at most 128 letters, digits, '_', '.' or '-': give Options.Prefix, with no ':'")
	case a.timeout <= 0 || a.timeout > time.Hour:
		return misuse("--timeout must be above zero and at most 1h, such as 5s")
	}
	return nil
}

// arguments requires from least to most arguments, and otherwise shows how the command is used.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return misuse("wrong number of arguments (%d): write tiercache %s", len(args), cmd.Use)
		}
		return nil
	}
}
