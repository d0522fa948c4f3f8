all:
  vars:
    ansible_user: admin
  hosts:
    head:
  children:
    gpu:
      vars:
        ansible_user: root
      children:
        h100:
          hosts:
            gpu[01:02]:
            spare:
              ansible_host: 192.0.2.65
              ansible_port: 2222
    rack1:
      hosts:
        gpu01:
