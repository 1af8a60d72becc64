---
all:
  vars:
    # Paths are on the machine that runs Ansible. Keep the passwords in Ansible Vault.
    opfarm_wheel: ../dist/opfarm-0.2.0-py3-none-any.whl
    opfarm_address: farm.example.com
    opfarm_ca_file: tls/farm.pem  # A self-signed certificate is its own authority.
    opfarm_database_password: "{{ vault_database_password }}"
    opfarm_broker_password: "{{ vault_broker_password }}"

orchestrator:
  hosts:
    farm.example.com:
      orchestrator_tls_cert: tls/farm.pem
      orchestrator_tls_key: tls/farm.key
      orchestrator_lab_network: 192.0.2.0/24

lab_hosts:
  hosts:
    lab1:
      ansible_host: lab1.example.com

boards:
  hosts:
    rb3:
      ansible_host: rb3.example.com
      board_lab_host: lab1
      board_tags: {rack: "2"}
