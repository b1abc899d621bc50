"""What users ask. Each question lays its problem out, has it summarised, and decides."""
