package testenv

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

// Postgres is one PostgreSQL server with wal_level=logical and a limit on its slots' log. Its user postgres needs no password, and
// every other does. It has no client, so that only the specs that need one link a driver.
type Postgres struct {
	daemon
	binary string
}

// nobody runs the server where the specs run as root, which PostgreSQL refuses.
const nobody = 65534

// StartPostgres starts an empty server. The binary is $POSTGRES, or postgres on PATH or where Debian
// puts it. The settings are such as "wal_level=replica".
func StartPostgres(settings ...string) (*Postgres, error) {
	p := &Postgres{}
	err := p.install()
	if err == nil {
		err = p.Restart(settings...)
	}
	if err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}

func (p *Postgres) install() (err error) {
	name := cmp.Or(os.Getenv("POSTGRES"), "postgres")
	if p.binary, err = exec.LookPath(name); err != nil {
		debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
		if name != "postgres" || debian == nil {
			return fmt.Errorf("testenv: %w; run `make test`, which installs PostgreSQL, or set POSTGRES", err)
		}
		p.binary = slices.Max(debian)
	}
	if p.binary, err = filepath.EvalSymlinks(p.binary); err != nil {
		return err
	}
	if err := p.reserve("postgres"); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		if err := os.Chown(p.dir, nobody, nobody); err != nil {
			return err
		}
	}
	initdb := filepath.Join(filepath.Dir(p.binary), "initdb")
	if err := p.prepare(unprivileged(initdb, "-D", p.dataDir(), "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync", "--wal-segsize=1")); err != nil {
		return err
	}
	// In the file, so that ALTER SYSTEM can change it.
	if err := os.WriteFile(filepath.Join(p.dataDir(), "postgresql.conf"), []byte("max_slot_wal_keep_size = 1GB\n"), 0o600); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(p.dataDir(), "pg_hba.conf"), []byte("host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 md5\n"), 0o600)
}

func unprivileged(program string, args ...string) *exec.Cmd {
	if os.Geteuid() != 0 {
		return exec.Command(program, args...)
	}
	// A change of user forgets the signal for the parent's death, so it is set again.
	own := []string{fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups", "--pdeathsig=QUIT", program}
	return exec.Command("setpriv", append(own, args...)...)
}

// Restart crashes the server and brings it back on its port, with its data and only these settings.
func (p *Postgres) Restart(settings ...string) error {
	return p.restart("ready to accept connections", settings)
}

// RestartAsStandby is Restart, but the server follows nobody and is read-only until pg_promote().
func (p *Postgres) RestartAsStandby() error {
	if err := os.WriteFile(filepath.Join(p.dataDir(), "standby.signal"), nil, 0o644); err != nil {
		return err
	}
	if err := os.Chmod(filepath.Join(p.dataDir(), "standby.signal"), 0o666); err != nil { // the server syncs it
		return err
	}
	return p.restart("ready to accept read", nil)
}

func (p *Postgres) restart(ready string, settings []string) error {
	p.Kill()
	args := []string{"-D", p.dataDir()}
	for _, setting := range append([]string{
		"listen_addresses=" + loopback, "port=" + p.port.number, "unix_socket_directories=",
		"wal_level=logical", "fsync=off", "autovacuum=off", "shared_buffers=32MB",
	}, settings...) {
		args = append(args, "-c", setting)
	}
	return p.launch(unprivileged(p.binary, args...), ready)
}

// Shutdown stops the server cleanly. Restart brings it back.
func (p *Postgres) Shutdown() {
	_ = p.process.os.Signal(syscall.SIGINT) // fails only if it has ended already
	<-p.process.Exited()
}

// Snapshot copies the disk of a server that is not running. restore crashes the server, and puts the copy back.
func (p *Postgres) Snapshot() (restore func() error, err error) {
	saved := filepath.Join(p.dir, "snapshot")
	return func() error {
		p.Kill()
		return cmp.Or(os.RemoveAll(p.dataDir()), os.Rename(saved, p.dataDir()))
	}, p.prepare(exec.Command("cp", "-a", p.dataDir(), saved))
}

// Kill crashes the server. SIGKILL would leave its children running for a while.
func (p *Postgres) Kill() {
	if p.process != nil {
		_ = p.process.os.Signal(syscall.SIGQUIT) // fails only if it has ended already
		<-p.process.Exited()
	}
}

// Stop ends the server for good and removes its files. It may be called twice.
func (p *Postgres) Stop() {
	p.Kill()
	p.release()
}
