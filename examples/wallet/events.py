from wallet.events import Credited, Debited, Opened, Sent

__all__ = ["Credited", "Debited", "Opened", "Sent"]
