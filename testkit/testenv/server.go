package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/redis/go-redis/v9"
)

// Server is one redis-server process, with its own port and directory.
type Server struct {
	// Addr is host:port. It stays the same across restarts.
	Addr string
	// Client talks straight to the server, past every Link.
	Client *redis.Client

	launch    launch
	dir       string
	port, bus reservedPort

	mu      sync.Mutex
	process *Process
}

// launch says how to run a server.
type launch struct {
	config  string // first contents of its configuration file
	args    []string
	env     []string
	cluster bool
}

// Redis writes these lines only after it has bound its ports, so a server that
// somebody else runs on the same port is never taken for ours.
var readyLine = regexp.MustCompile(`Ready to accept connections|Sentinel ID is`)

// StartRedis starts a server that saves nothing unless asked. The args are
// redis-server's own, such as "--appendonly", "yes".
func StartRedis(args ...string) (*Server, error) {
	return startServer(launch{args: args})
}

func startServer(l launch) (*Server, error) {
	for attempt := 1; ; attempt++ {
		s := &Server{launch: l}
		err := s.create()
		if err == nil {
			return s, nil
		}
		s.Stop()
		if attempt == 5 || !strings.Contains(err.Error(), "Address already in use") {
			return nil, err
		}
	}
}

func (s *Server) create() (err error) {
	if s.dir, err = os.MkdirTemp("", "tiercache-redis-"); err != nil {
		return err
	}
	if s.port, err = reservePort(); err != nil {
		return err
	}
	config := fmt.Sprintf("bind %s\nport %s\n", loopback, s.port.number)
	if s.launch.cluster {
		if s.bus, err = reservePort(); err != nil {
			return err
		}
		config += "cluster-enabled yes\ncluster-port " + s.bus.number + "\n"
	}
	if !slices.Contains(s.launch.args, "--sentinel") {
		config += dataConfig
	}
	s.Addr = s.port.addr()
	s.Client = redis.NewClient(&redis.Options{
		Addr: s.Addr, Password: passwordIn(s.launch.args), DialerRetries: 1,
	})
	if err := os.WriteFile(s.path("redis.conf"), []byte(config+s.launch.config), 0o600); err != nil {
		return err
	}
	return s.run()
}

const dataConfig = `save ""
shutdown-on-sigterm save now
enable-debug-command local
repl-diskless-sync-delay 0
`

func passwordIn(args []string) string {
	if i := slices.Index(args, "--requirepass"); i >= 0 && i+1 < len(args) {
		return args[i+1]
	}
	return ""
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

func (s *Server) run() error {
	binary, err := exec.LookPath(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
	if err != nil {
		return fmt.Errorf("testenv: %w; run `make test`, which installs Redis, or set REDIS_SERVER", err)
	}
	log, err := os.Create(s.path("log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	cmd := exec.Command(binary, append([]string{s.path("redis.conf")}, s.launch.args...)...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	cmd.Env = append(os.Environ(), s.launch.env...)
	process, err := Spawn(cmd)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.process = process
	s.mu.Unlock()

	return waitUntil(binary+" to start", func(ctx context.Context) error {
		if !process.running() {
			return hopelessError{errors.New("it exited:\n" + s.Log())}
		}
		if text := s.Log(); !readyLine.MatchString(text) {
			return errors.New("it is not ready:\n" + text)
		}
		// After many failed dials go-redis takes up to a second to try again.
		err := s.Client.Ping(ctx).Err()
		if errors.As(err, new(redis.Error)) {
			return nil // a refusal, such as NOAUTH, is an answer too
		}
		return err
	})
}

func (s *Server) current() *Process {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.process
}

// Log returns what the server has printed since it last started.
func (s *Server) Log() string {
	text, err := os.ReadFile(s.path("log"))
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Stop ends the server for good and removes its files. It may be called twice.
func (s *Server) Stop() {
	s.Kill()
	if s.Client != nil {
		_ = s.Client.Close()
	}
	s.port.release()
	s.bus.release()
	_ = os.RemoveAll(s.dir)
}

// Kill crashes the server. What it had not saved is lost.
func (s *Server) Kill() {
	if p := s.current(); p != nil {
		p.Kill()
	}
}

// Shutdown makes the server save its data and exit, if it is running.
func (s *Server) Shutdown() error {
	p := s.current()
	// These fail only if the process has ended, which is the aim.
	_ = p.os.Signal(syscall.SIGTERM)
	_ = p.Resume()
	return waitUntil(s.Addr+" to shut down", func(context.Context) error {
		if p.running() {
			return errors.New("still running:\n" + s.Log())
		}
		return nil
	})
}

// Pause hangs the server: it accepts connections and answers nothing.
func (s *Server) Pause() error { return s.current().Pause() }

// Resume undoes Pause.
func (s *Server) Resume() error { return s.current().Resume() }

// Restart brings the server back on its port. One that is running or was Shutdown
// keeps its data; one that was killed has what it last saved.
func (s *Server) Restart() error {
	if err := s.Shutdown(); err != nil {
		return err
	}
	return s.run()
}

func (s *Server) replicationInfo(ctx context.Context) (map[string]string, error) {
	text, err := s.Client.Info(ctx, "replication").Result()
	fields := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, err
}
