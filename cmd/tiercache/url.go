package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net/url"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
)

// No error in this file quotes the URL or a parser's message: in a malformed URL, any part may be a
// piece of the password.

const encodeAdvice = "in a user or password, percent-encode everything but letters and digits (@ is %40, / is %2F, # is %23, % is %25)"

func parseURL(text string) (*url.URL, error) {
	if text == "" {
		return nil, misuse("no Redis was named: pass --redis redis://HOST:PORT, or set TIERCACHE_REDIS")
	}
	scheme, _, _ := strings.Cut(strings.ToLower(text), "://")
	if scheme != "redis" && scheme != "rediss" && scheme != "unix" {
		return nil, misuse("the Redis URL must begin with redis://, rediss:// (TLS) or unix://, with no quotes around it")
	}
	u, err := url.Parse(text)
	if err == nil {
		_, err = url.ParseQuery(u.RawQuery) // go-redis would pass over a malformed option
	}
	switch {
	// A raw '/', '?' or '#' in a password ends the host early, and the user's name would be dialled.
	case err != nil, strings.Contains(text, "#"), strings.Contains(u.EscapedPath()+u.RawQuery, "@"):
		return nil, misuse("the Redis URL is malformed: write redis://USER:PASSWORD@HOST:PORT/DB, and further hosts as ?addr=HOST:PORT; %s", encodeAdvice)
	case strings.Contains(u.Host, ","):
		return nil, misuse("the Redis URL lists several hosts: write the further ones as ?addr=HOST:PORT&addr=HOST:PORT")
	case scheme == "unix" && (u.Path == "" || u.Host != ""):
		return nil, misuse("the Redis URL names no socket: write unix:///PATH, with three slashes")
	case scheme != "unix" && u.Hostname() == "": // go-redis would take localhost
		return nil, misuse("the Redis URL names no host: write redis://HOST:PORT")
	}
	return u, nil
}

// optionsFrom runs one of go-redis's parsers. If that fails, it finds the part at fault.
func optionsFrom[O any](u *url.URL, kind string, parse func(string) (*O, error)) (*O, error) {
	options, err := parse(u.String())
	if err == nil {
		return options, nil
	}
	part := *u
	part.RawQuery = ""
	if _, err := parse(part.String()); err == nil {
		for i, option := range strings.Split(u.RawQuery, "&") {
			part.RawQuery = option
			if _, err := parse(part.String()); err != nil {
				return nil, misuse("option %d after the '?' of the Redis URL is unknown for %s, or has a bad value: see tiercache --help; %s", i+1, kind, encodeAdvice)
			}
		}
	}
	return nil, misuse("the Redis URL does not suit %s: after HOST:PORT comes only a database number, such as /0, and then ?options", kind)
}

// newClient returns a client for the URL. It does no I/O with Redis.
func (a *app) newClient(u *url.URL, cluster bool) (redis.UniversalClient, error) {
	switch {
	case u.Query().Has("master_name"):
		o, err := optionsFrom(u, "Sentinel", redis.ParseFailoverURL)
		if err != nil {
			return nil, err
		}
		if o.MasterName == "" || o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly {
			return nil, misuse("the Redis URL must lead to a master: give master_name a value, and leave out replica_only and route_*")
		}
		o.DialTimeout, o.ReadTimeout, o.WriteTimeout, o.DialerRetries, o.ContextTimeoutEnabled = a.timeout, a.timeout, a.timeout, 1, true
		if err := a.addCertificates(o.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(o), nil

	case cluster || u.Query().Has("addr"):
		o, err := optionsFrom(u, "Cluster", redis.ParseClusterURL)
		if err != nil {
			return nil, err
		}
		if db := strings.Trim(u.Path, "/"); db != "" && db != "0" {
			return nil, misuse("a Cluster has only database 0: take the number out of the Redis URL, or add master_name for Sentinel")
		}
		o.DialTimeout, o.ReadTimeout, o.WriteTimeout, o.DialerRetries, o.ContextTimeoutEnabled = a.timeout, a.timeout, a.timeout, 1, true
		if err := a.addCertificates(o.TLSConfig); err != nil {
			return nil, err
		}
		return redis.NewClusterClient(o), nil
	}
	o, err := optionsFrom(u, "a single server", redis.ParseURL)
	if err != nil {
		return nil, err
	}
	o.DialTimeout, o.ReadTimeout, o.WriteTimeout, o.DialerRetries, o.ContextTimeoutEnabled = a.timeout, a.timeout, a.timeout, 1, true
	if err := a.addCertificates(o.TLSConfig); err != nil {
		return nil, err
	}
	return redis.NewClient(o), nil
}

func (a *app) addCertificates(config *tls.Config) error {
	if config == nil && a.caCert+a.cert+a.key != "" {
		return misuse("--cacert, --cert and --cert-key are for TLS: begin the Redis URL with rediss://")
	}
	if a.caCert != "" {
		pem, err := os.ReadFile(a.caCert)
		if err != nil {
			return misuse("--cacert: %v", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return misuse("--cacert: %s holds no certificate: give a PEM file", a.caCert)
		}
	}
	if a.cert+a.key != "" {
		pair, err := tls.LoadX509KeyPair(a.cert, cmp.Or(a.key, a.cert))
		if err != nil {
			return misuse("--cert and --cert-key must name a certificate and its key, in PEM: %v", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}
