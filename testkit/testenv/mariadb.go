package testenv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// MariaDB is one mariadbd process, with its own port and directory. Its user root has no password.
// It has no client, so that only the specs that need one link a driver.
type MariaDB struct {
	// Addr is host:port. It stays the same across restarts.
	Addr string

	binary, dir string
	port        reservedPort
	process     *Process
}

// RowBinlog are the arguments that make a MariaDB log the rows that change.
func RowBinlog() []string {
	return []string{"--log-bin=binlog", "--binlog-format=ROW", "--server-id=1"}
}

// StartMariaDB starts an empty server. The binary is $MARIADBD, or mariadbd on PATH or in
// /usr/sbin. The args are its own.
func StartMariaDB(args ...string) (*MariaDB, error) {
	m := &MariaDB{}
	err := m.install()
	if err == nil {
		err = m.Restart(args...)
	}
	if err != nil {
		m.Stop()
		return nil, err
	}
	return m, nil
}

func firstProgram(names ...string) (path string, err error) {
	for _, name := range names {
		if path, err = exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("testenv: %w; run `make test`, which installs MariaDB, or set MARIADBD", err)
}

func (m *MariaDB) install() (err error) {
	named := os.Getenv("MARIADBD")
	if m.binary, err = firstProgram(cmp.Or(named, "mariadbd"), cmp.Or(named, "/usr/sbin/mariadbd")); err != nil {
		return err
	}
	const installerName = "mariadb-install-db"
	base := filepath.Dir(filepath.Dir(m.binary))
	installer, err := firstProgram(filepath.Join(base, "bin", installerName), filepath.Join(base, "scripts", installerName), installerName)
	if err != nil {
		return err
	}
	if m.dir, err = os.MkdirTemp("", "tiercache-mariadb-"); err != nil {
		return err
	}
	if m.port, err = reservePort(); err != nil {
		return err
	}
	m.Addr = m.port.addr()

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	args := append(m.commonArgs(), "--auth-root-authentication-method=normal", "--skip-test-db")
	if out, err := exec.CommandContext(ctx, installer, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("testenv: %s: %w\n%s", installerName, err, out)
	}
	return nil
}

func (m *MariaDB) commonArgs() []string {
	return []string{
		"--no-defaults", "--datadir=" + filepath.Join(m.dir, "data"), "--tmpdir=" + m.dir, "--skip-name-resolve",
		"--innodb-log-file-size=16M", "--innodb-buffer-pool-size=32M", "--innodb-flush-log-at-trx-commit=2",
	}
}

// Restart crashes the server and brings it back on its port, with its data and only these args.
func (m *MariaDB) Restart(args ...string) error {
	m.Kill()
	logPath := filepath.Join(m.dir, "log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()

	own := []string{"--bind-address=" + loopback, "--port=" + m.port.number, "--socket=socket", "--character-set-server=utf8mb4"}
	if os.Geteuid() == 0 {
		own = append(own, "--user=root")
	}
	cmd := exec.Command(m.binary, slices.Concat(m.commonArgs(), own, args)...)
	cmd.Stdout, cmd.Stderr = log, log
	if m.process, err = Spawn(cmd); err != nil {
		return err
	}
	return waitUntil("MariaDB to start", func(context.Context) error {
		alive := m.process.running()
		printed, err := os.ReadFile(logPath)
		switch {
		case !alive:
			return hopelessError{fmt.Errorf("it exited:\n%s", printed)}
		case err == nil && !bytes.Contains(printed, []byte("ready for connections")):
			return errors.New(string(printed))
		}
		return err
	})
}

// Kill crashes the server.
func (m *MariaDB) Kill() {
	if m.process != nil {
		m.process.Kill()
	}
}

// Stop ends the server for good and removes its files. It may be called twice.
func (m *MariaDB) Stop() {
	m.Kill()
	m.port.release()
	_ = os.RemoveAll(m.dir)
}
