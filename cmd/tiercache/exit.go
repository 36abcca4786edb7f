package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/fleet"
	"github.com/tiercache/tiercache/l2"
)

const (
	exitNo          = 1
	exitUsage       = 2
	exitUnavailable = 3
	exitUnconfirmed = 4
)

// errNo ends a command whose output has already said what is amiss.
var errNo = errors.New("the answer is no")

// failure is an error with an exit code. Errors without one come from the flag parser.
type failure struct {
	code    int
	message string
}

func (f failure) Error() string { return f.message }

func misuse(format string, args ...any) error {
	return failure{exitUsage, fmt.Sprintf(format, args...)}
}

func unavailable(err error) error {
	remedy := "check the URL and the server, or raise --timeout"
	switch {
	case errors.Is(err, l2.ErrRefused): // it gives its own
		return failure{exitUnavailable, "cannot use Redis: " + cause(err)}
	case redis.IsAuthError(err):
		remedy = "check the user and password in the URL; under Sentinel, the master's go in ?username= and ?password="
	case redis.IsPermissionError(err), strings.Contains(err.Error(), "user executing the script"):
		remedy = "grant that permission; tiercache doctor lists all that the caches need"
	case redis.IsReadOnlyError(err):
		remedy = "give the URL of the master"
	case strings.Contains(err.Error(), "certificate"):
		remedy = "check --cacert, --cert and the host name"
	}
	return failure{exitUnavailable, fmt.Sprintf("cannot use Redis: %s: %s", cause(err), remedy)}
}

func unconfirmed(what string, err error) error {
	return failure{exitUnconfirmed, fmt.Sprintf("%s: %s: run the command again", what, cause(err))}
}

// cause words an error of the library or of Redis for an operator.
func cause(err error) string {
	// Redis quotes the arguments of a command that it does not know, and AUTH's is a password.
	text, _, _ := strings.Cut(err.Error(), ", with args beginning with")
	return strings.NewReplacer(fleet.ErrDeferred.Error()+": ", "", "RedisTimeout", "--timeout").Replace(text)
}

// exit reports an error on standard error, and returns its code.
func (a *app) exit(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errNo):
		return exitNo
	}
	f := failure{exitUsage, strings.Join(strings.Fields(err.Error()), " ")}
	errors.As(err, &f)
	if a.json {
		fmt.Fprintln(a.stderr, asJSON(struct {
			Error string `json:"error"`
			Code  int    `json:"exit_code"`
		}{f.message, f.code}))
	} else {
		fmt.Fprintln(a.stderr, "tiercache:", printable(f.message))
	}
	return f.code
}
