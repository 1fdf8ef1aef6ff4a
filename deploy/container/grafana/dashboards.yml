apiVersion: 1
providers:
  - name: updraft
    folder: updraft
    type: file
    options:
      path: /etc/updraft-dashboards
